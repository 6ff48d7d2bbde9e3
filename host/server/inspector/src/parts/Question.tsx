import { useAction } from "../api";
import { moment, nodePath } from "../format";
import { isObject, jsonOrText, parseField } from "../json";
import { answer, answerRunning, edit, resume, type Target } from "../runs";
import type { Interrupt } from "../types";
import { Actions, approvalIn, decisionsFrom, forAll } from "./Approval";
import { Entries, Problem, Some, submitted, Value } from "./basics";

interface Asker {
  target: Target;
  /** Whether other branches of its run are still working. */
  isRunning?: boolean;
}

/** What a thread waits for: each of its questions or, at a breakpoint, leave to go on. */
export function Questions({ target, isRunning, interrupts }: Asker & { interrupts: Interrupt[] }) {
  if (interrupts.length === 0) return <Question target={target} />;
  return (
    <Some of={interrupts} step={5}>
      {(interrupt) => <Question key={interrupt.id} target={target} isRunning={isRunning} interrupt={interrupt} />}
    </Some>
  );
}

function Question({ target, isRunning, interrupt }: Asker & { interrupt?: Interrupt }) {
  const action = useAction();
  const value = interrupt?.value;
  const approval = approvalIn(value);
  const send = (fields: Record<string, string>, form: HTMLFormElement) =>
    action.run(async () => {
      const typed = fields.quick ?? fields.answer ?? "";
      const reply = approval && typed === "" ? decisionsFrom(fields, approval.actions) : jsonOrText(typed);
      if (fields.edit?.trim()) {
        await edit(target, parseField("The edit", fields.edit));
        // Were the answer now refused, trying again must not make the edit twice.
        (form.elements.namedItem("edit") as HTMLTextAreaElement).value = "";
      }
      await (interrupt ? (isRunning ? answerRunning : answer)(target, interrupt.id, reply) : resume(target));
    });
  const isHosts = isObject(value) && (value.reason === "unknown-outcome" || value.reason === "changed-request");
  const plainly = isHosts ? { Retry: "retry", Fail: "fail" } : { Yes: "true", No: "false" };
  const quick = approval ? forAll(approval.actions) : plainly;
  const shown = approval?.rest ?? value;
  return (
    <form class="question stack" onSubmit={submitted(send)}>
      <h3>{interrupt ? `${nodePath(interrupt.path, interrupt.node)} asks` : "Paused before its next step"}</h3>
      {isObject(shown) ? <Entries of={shown} /> : interrupt && <Value value={shown} />}
      {approval && <Actions of={approval.actions} />}
      {interrupt?.deadline && <p class="hint">Times out on {moment(interrupt.deadline)}</p>}
      <details hidden={isRunning}>
        <summary>Edit the state first</summary>
        <textarea name="edit" class="code" rows={3} aria-label="Edit" placeholder='A delta, such as {"key": "value"}' />
      </details>
      <fieldset class="row" disabled={action.isBusy}>
        {interrupt && !approval && (
          <input name="answer" aria-label="Answer" placeholder="An answer, as JSON or text" required />
        )}
        <button type="submit" class="primary">
          {approval ? "Send decisions" : interrupt ? "Answer" : "Resume"}
        </button>
        {interrupt &&
          Object.entries(quick).map(([title, text]) => (
            <button key={title} type="submit" name="quick" value={text} formNoValidate title={`Answers ${text}`}>
              {title}
            </button>
          ))}
      </fieldset>
      <Problem text={action.error} />
    </form>
  );
}
