// Words the trip for a person.

import type { Ctx, Node } from "osier";

interface State {
  legs: { from: string; to: string; km: number }[];
  itinerary: string;
}

export const describe: Node<State, Ctx<null, { km_per_hour: number }>> = ({ legs }, ctx) => {
  const span = (km: number) => `${Math.round(km)} km, ${(km / ctx.config.km_per_hour).toFixed(1)} h`;
  const lines = legs.map(({ from, to, km }, index) => `${index + 1}. ${from} to ${to}: ${span(km)}`);
  const total = legs.reduce((sum, { km }) => sum + km, 0);
  return { itinerary: [...lines, `In all: ${span(total)}`].join("\n") };
};
