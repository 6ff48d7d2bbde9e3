/**
 * Runs the first of an untrusted script's modules, and returns its exports. Each module comes with what its imports
 * stand for: the index of another, or the name of a built-in one.
 *
 * @typedef {{ exports: unknown }} Module
 * @typedef {(exports: unknown, require: (name: string) => unknown, module: Module) => void} Body
 * @param {[imports: Record<string, number | string>, body: Body][]} modules
 * @param {(name: string) => unknown} requireBuiltIn
 */
function __runModules(modules, requireBuiltIn) {
  /** @type {Module[]} */
  const started = [];

  /** @param {number} index */
  function load(index) {
    if (started[index]) return started[index].exports;
    const [imports, body] = modules[index];
    const module = { exports: {} };
    started[index] = module;
    body.call(module.exports, module.exports, (name) => resolve(imports, name), module);
    return module.exports;
  }

  /**
   * @param {Record<string, number | string>} imports
   * @param {string} name
   */
  function resolve(imports, name) {
    const target = imports[name];
    if (typeof target === "number") return load(target);
    if (typeof target === "string") return requireBuiltIn(target);
    const message =
      `cannot import \`${name}\`: an untrusted script has no packages, and imports only the modules and the .json ` +
      "and .txt files of its own folder, by a fixed relative path. Links, hidden files and granted data are left out";
    throw Object.assign(new Error(message), { code: "MODULE_NOT_FOUND" });
  }

  return load(0);
}
