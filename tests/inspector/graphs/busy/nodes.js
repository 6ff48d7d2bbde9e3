const DAY = 86_400_000;

export const ask = (_, ctx) => ({ log: [ctx.interrupt("Go ahead?", { timeout: DAY, default: false })] });

export const nap = (_, ctx) => ctx.sleep(DAY);
