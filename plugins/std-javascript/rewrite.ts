/**
 * Turns a program into the body of a generator, with every statement on the line where it was.
 *
 * The SDK cannot run the jobs of QuickJS's own promises. For a script, the bundler therefore rewrites `async` functions
 * as generators. A program arrives when there is no bundler, so that is done here, as are its imports and last value.
 */

import type { AnyNode, Function as FunctionNode, ImportDeclaration } from "acorn";
import { parseProgram } from "./parse";

/** The variable through which the rewritten program reaches `coroutines.ts`. */
export const HELPERS = "__osier";

const SUPER = `${HELPERS}.superOf(this, (key) => super[key], (key, value) => { super[key] = value })`;

/** The function that a node is in. */
interface Scope {
  isAsyncGenerator: boolean;
  /** The outermost `async` function that shares the node's `super`, if there is one. */
  outerAsync?: { usesSuper: boolean };
}

interface Edit {
  start: number;
  end: number;
  text: string;
}

export function rewrite(source: string): string {
  const { code, program, semicolons } = parseProgram(source);
  const rewriter = new Rewriter(code);
  const last = program.body.at(-1);
  if (last?.type === "ExpressionStatement") rewriter.insert(last.start, "return ");
  if (/await|async|import/.test(code)) rewriter.visit(program, { isAsyncGenerator: false });
  // A statement may now begin with a bracket, which would continue the line before it.
  for (const position of semicolons) rewriter.insert(position, ";");
  return rewriter.result();
}

class Rewriter {
  /** Those at one position apply in the order in which they were made. */
  #edits: Edit[] = [];

  constructor(readonly code: string) {}

  insert(position: number, text: string): void {
    this.#edits.push({ start: position, end: position, text });
  }

  /** Keeps the line breaks of what is replaced. */
  replace(start: number, end: number, text: string): void {
    this.#edits.push({ start, end, text: text + this.code.slice(start, end).replace(/[^\n]+/g, "") });
  }

  result(): string {
    let text = "";
    let copied = 0;
    for (const edit of this.#edits.sort((one, other) => one.start - other.start)) {
      text += this.code.slice(copied, edit.start) + edit.text;
      copied = Math.max(copied, edit.end);
    }
    return text + this.code.slice(copied);
  }

  visit(node: AnyNode, scope: Scope, parent?: AnyNode): void {
    const [wait, endWait] = scope.isAsyncGenerator ? [`(yield new ${HELPERS}.Wait(`, "))"] : ["(yield (", "))"];
    if (node.type === "FunctionDeclaration" || node.type === "FunctionExpression") {
      this.#function(node, parent);
    } else if (node.type === "ArrowFunctionExpression") {
      this.#arrow(node, scope);
    } else if (node.type === "AwaitExpression") {
      this.replace(node.start, node.start + "await".length, wait);
      this.#children(node, scope);
      this.insert(node.end, endWait);
    } else if (node.type === "YieldExpression" && node.delegate && node.argument && scope.isAsyncGenerator) {
      this.insert(node.argument.start, `${HELPERS}.delegate(`);
      this.#children(node, scope);
      this.insert(node.end, ")");
    } else if (node.type === "ForOfStatement" && node.await) {
      const target = this.code.slice(node.left.start, node.left.end).replace(/\/\/.*\n|\n/g, " ");
      const assignment = `${target} = __step.value`;
      this.replace(node.start, node.right.start, `for (let __step of ${HELPERS}.steps(`);
      this.visit(node.right, scope);
      this.insert(node.right.end, ")");
      const first = node.left.type === "VariableDeclaration" ? assignment : `(${assignment})`;
      this.insert(node.body.start, `{ __step = ${wait}__step${endWait}; if (__step.done) break; ${first}; `);
      this.visit(node.body, scope);
      this.insert(node.end, "}");
    } else if (node.type === "MemberExpression" && node.object.type === "Super" && scope.outerAsync) {
      scope.outerAsync.usesSuper = true;
      this.replace(node.object.start, node.object.end, "__super");
      this.visit(node.property, scope);
    } else if (node.type === "ImportDeclaration") {
      this.replace(node.start, node.end, importStatement(node));
    } else if (node.type === "ImportExpression") {
      this.replace(
        node.start,
        node.start + "import".length,
        `((name) => Promise.resolve(name).then(${HELPERS}.importModule))`,
      );
      this.#children(node, scope);
    } else {
      this.#children(node, scope);
    }
  }

  #children(node: AnyNode, scope: Scope): void {
    for (const value of Object.values(node)) {
      if (typeof value !== "object") continue;
      for (const child of Array.isArray(value) ? value : [value]) {
        if (typeof child?.type === "string") this.visit(child, scope, node);
      }
    }
  }

  /** `async function f(a) {…}` becomes `function f() { return runAsync(function* (a) {…}, this, arguments) }`. */
  #function(node: FunctionNode & AnyNode, parent?: AnyNode): void {
    if (!node.async) {
      this.#children(node, { isAsyncGenerator: false });
      return;
    }
    const isMethod = parent?.type === "MethodDefinition" || (parent?.type === "Property" && parent.method);
    const parameters = this.code.indexOf("(", node.id?.end ?? node.start);
    if (isMethod) {
      const modifiers = this.code.slice(parent.start, parent.key.start);
      this.replace(parent.start, parent.key.start, modifiers.replace(/async\s*\*?|\n/g, " "));
    } else {
      this.replace(node.start, parameters, `function ${node.id?.name ?? ""}`);
    }
    const opening = this.#reserve(parameters);
    const outerAsync = { usesSuper: false };
    for (const part of [...node.params, node.body]) this.visit(part, { isAsyncGenerator: node.generator, outerAsync });
    const declared = outerAsync.usesSuper ? `const __super = ${SUPER};` : "";
    opening.text = `() { ${declared} return ${HELPERS}.runAsync${node.generator ? "Generator" : ""}(function* `;
    this.insert(node.end, ", this, arguments) }");
  }

  /** `async (a) => …` becomes `(a) => { return runAsync(function* () {…}, this, []) }`. */
  #arrow(node: FunctionNode & AnyNode, scope: Scope): void {
    if (!node.async) {
      this.#children(node, { ...scope, isAsyncGenerator: false });
      return;
    }
    const { body } = node;
    this.replace(node.start, node.start + "async".length, "");
    for (const parameter of node.params) this.visit(parameter, scope);
    const opening = this.#reserve(body.start);
    const own = { usesSuper: false };
    this.visit(body, { isAsyncGenerator: false, outerAsync: scope.outerAsync ?? own });
    const declared = own.usesSuper ? `const __super = ${SUPER};` : "";
    const [before, after] = node.expression ? ["{ return ", "}"] : ["", ""];
    const args = /\barguments\s*[[.),;]/.test(this.code.slice(body.start, body.end)) ? "arguments" : "[]";
    opening.text = `{ ${declared} return ${HELPERS}.runAsync(function* () ${before}`;
    this.insert(node.end, `${after}, this, ${args}) }`);
  }

  /** An insertion whose text is not known yet. */
  #reserve(position: number): Edit {
    const edit = { start: position, end: position, text: "" };
    this.#edits.push(edit);
    return edit;
  }
}

function importStatement({ source, specifiers }: ImportDeclaration): string {
  const module = `${HELPERS}.importModule(${source.raw})`;
  const declarations = specifiers.map((specifier) => {
    if (specifier.type === "ImportNamespaceSpecifier") return `const ${specifier.local.name} = ${module};`;
    const { imported } = specifier.type === "ImportSpecifier" ? specifier : { imported: undefined };
    const name = imported?.type === "Identifier" ? imported.name : (imported?.value ?? "default");
    return `const ${specifier.local.name} = ${module}[${JSON.stringify(name)}];`;
  });
  return declarations.join(" ") || `${module};`;
}
