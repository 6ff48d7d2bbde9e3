/**
 * Each `.ts` file of this folder is a feature: code that the builder adds to a script that names one of its globals
 * or imports one of its modules. `host/plugin/src/javascript/features.rs` lists those names.
 *
 * Features are bundled apart, so they reach the SDK through this object, and each other through globals.
 */
declare const sdk: import("../src/features").Sdk;

declare module "events/events.js";
