/** `wit/node.wit` as componentize-qjs binds it. An `err` result is thrown. */
declare module "osier:node/host@0.1.0" {
  const host: {
    keys(): string[];
    read(key: string): string | null;
    tail(key: string, n: number): string;
    count(key: string): number;
    input(): string;
    config(): string;
    context(): string;
    task(): string;
    attempt(): number;
    retryAfter(milliseconds: bigint | null): void;
    emitToken(text: string, message: string, metadata: string): void;
    environment(): [string, string][];
    files(): [string, bigint][];
    readFile(path: string): Uint8Array | null;
    interrupt(question: string): string;
    emit(value: string): void;
    log(text: string): void;
    choose(node: string, input: string | null): void;
    reportCauses(messages: string[]): void;
    now(): bigint;
    random(): bigint;
    start(capability: string, request: string): number;
    wait(call: number | null): [number, { tag: "ok" | "err"; val: string }];
    cancel(call: number): void;
  };
  export default host;
}

declare module "core-js-pure/*";

interface ErrorConstructor {
  stackTraceLimit: number;
}

declare function atob(base64: string): string;
