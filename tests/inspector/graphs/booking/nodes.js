export const book = (_, ctx) => `Booked ${ctx.input.day}`;
