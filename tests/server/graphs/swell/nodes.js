export function swell(_, { megabytes, loops }) {
  for (let i = 0; i < loops; i++);
  const ballast = new Uint8Array(megabytes << 20).fill(1);
  for (let i = 0; i < loops; i++);
  return ballast.length >> 20;
}

export const idle = () => ({});
