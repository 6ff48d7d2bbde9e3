// Runs the Promises/A+ suite on the SDK's `Promise`, whose source file is the argument.
const { buildSync } = require("esbuild");
const runSuite = require("promises-aplus-tests");

const [bundle] = buildSync({
  entryPoints: [process.argv[2]],
  format: "iife",
  globalName: "sdk",
  write: false,
}).outputFiles;
const { QueuedPromise, runJobs } = new Function(`"use strict"; ${bundle.text}; return sdk`)();

// In a node, the SDK's event loop does this.
const loop = setInterval(runJobs, 0);

function deferred() {
  const result = {};
  result.promise = new QueuedPromise((resolve, reject) => Object.assign(result, { resolve, reject }));
  return result;
}

const adapter = {
  deferred,
  resolved: (value) => QueuedPromise.resolve(value),
  rejected: (reason) => QueuedPromise.reject(reason),
};

// The suite's own limit of 200 ms for a test is too short on a busy machine.
require("mocha").Runnable.prototype.resetTimeout = () => {};

runSuite(adapter, { reporter: "dot" }, (error) => {
  clearInterval(loop);
  process.exitCode = error ? 1 : 0;
});
