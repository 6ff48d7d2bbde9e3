import type { Ctx } from "osier";

/** Each unit in metres, or in grams. */
const SCALES: Record<string, number>[] = [
  { mm: 0.001, cm: 0.01, m: 1, km: 1000, in: 0.0254, ft: 0.3048, mi: 1609.344 },
  { g: 1, kg: 1000, oz: 28.349523125, lb: 453.59237 },
];

export function convert(_: unknown, ctx: Ctx<{ amount: number; from: string; to: string }>): string {
  const { amount, from, to } = ctx.input;
  const scale = SCALES.find((units) => Object.hasOwn(units, from) && Object.hasOwn(units, to));
  // The model is told, and can try again.
  if (scale === undefined) throw new Error(`${from} cannot be converted to ${to}`);
  return `${Number(((amount * scale[from]) / scale[to]).toPrecision(6))} ${to}`;
}

export function remember(_: unknown, ctx: Ctx<{ topic: string; note: string }>): string {
  ctx.memory.put("notes", ctx.input.topic, ctx.input.note);
  return "Noted.";
}

export function recall(_: unknown, ctx: Ctx): Record<string, string> {
  return Object.fromEntries(ctx.memory.search<string>("notes", { limit: 100 }).map(({ key, value }) => [key, value]));
}
