export function weather(_, { input: { city } }) {
  if (city === "Atlantis") throw new Error("no such city");
  return `sunny in ${city}`;
}

export const book = (_, { input: { what } }) => `booked ${what}`;
