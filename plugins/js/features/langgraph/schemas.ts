/** The zod or other schemas of a graph's keys. */

import type { Builder, StandardSchema } from "./library";

export function schemaOf(builder: Builder, key: string): StandardSchema | undefined {
  const definition = builder._schemaRuntimeDefinition;
  return (definition?.fields ?? definition?.shape)?.[key];
}

/** The host stores a run's input without the program seeing it, so a value is checked when it is read. */
export function checkValue(key: string, schema: StandardSchema, value: unknown): void {
  const issues = schema["~standard"]?.validate(value).issues;
  if (issues && acceptsItsOutput(schema)) {
    throw new TypeError(`the value of \`${key}\` does not match its schema: ${JSON.stringify(issues)}`);
  }
}

/** One with a transform may not. Those have no JSON Schema for their output. */
function acceptsItsOutput(schema: StandardSchema): boolean {
  try {
    return schema["~standard"]?.jsonSchema?.output({ target: "draft-2020-12" }) !== undefined;
  } catch {
    return false;
  }
}
