// Nodes cannot open files, so this prints the named ones as the graph's input.

import { readFileSync } from "node:fs";

const utf8 = new TextDecoder("utf-8", { fatal: true });

const files = process.argv.slice(2).map((name) => {
  try {
    return { name, text: utf8.decode(readFileSync(name)) };
  } catch (error) {
    console.error(`cannot read ${name} as UTF-8 text: ${error}`);
    return process.exit(2);
  }
});
console.log(JSON.stringify({ files }));
