import type { Ctx, Delta, Frozen, Message } from "osier";

interface Order {
  day: string;
  request: string;
}

interface State {
  messages: Message[];
  order: Order;
  booking: Order & { id: number };
}

const DAYS = ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"];
const DAY = new RegExp(`\\b(not |not on |instead of |except )?(${DAYS.join("|")})`, "gi");

/**
 * On a resume this runs again from the top, on the state as it is then. If someone has corrected the day in the
 * meantime, the question differs, so the thread pauses again: an approval of Wednesday never books Friday.
 */
export async function propose(state: Frozen<State>, ctx: Ctx): Promise<Delta<State>> {
  const message = state.messages.findLast(({ role, type }) => role === "user" || type === "human");
  const request = message?.content;
  if (!request) throw new Error(`there is no request; pass --input '{"messages": {"role": "user", "content": "..."}}'`);

  const day = dayIn(await interpret(request, ctx));
  if (!day) return { messages: [says("Which day of the week should we deliver on?")] };

  const question = `Book this delivery for ${day}? Answer yes or no.`;
  const answer = ctx.interrupt<{ approved?: unknown } | null>({ question, day, request, message_id: message.id });
  const approved = /^(true|y(es)?|ok|approved?)$/i.test(String(answer?.approved ?? answer).trim());
  return approved ? { order: { day, request } } : { messages: [says(`I have not booked ${day}.`)] };
}

/** The host journals the POST, so no crash or resume sends it twice. */
export async function book(state: Frozen<State>, ctx: Ctx): Promise<Delta<State>> {
  const url = `http://127.0.0.1:${ctx.context.port ?? 8787}/bookings`;
  const { status, body } = await ctx.http({ method: "POST", url, body: state.order });
  if (status !== 201) throw new Error(`the booking server answered ${status}: ${body}`);
  const booking: State["booking"] = JSON.parse(body);
  return { booking, messages: [says(`Your delivery is booked for ${booking.day}, as number ${booking.id}.`)] };
}

/** A model understands "the day after Monday". Without one, the request has to name its day. */
async function interpret(request: string, ctx: Ctx): Promise<string> {
  const task = "On which day of the week does the customer want the delivery? Answer with that day alone, or: unknown";
  try {
    const reply = await ctx.chat({
      messages: [
        { role: "system", content: task },
        { role: "user", content: request },
      ],
    });
    return reply.content ?? "";
  } catch (error) {
    if (/MODEL_(URL|NAME)\W+is not set/.test(String(error))) return request;
    throw error;
  }
}

/** The last day that the text names and does not rule out. */
function dayIn(text: string): string | undefined {
  const named = [...text.matchAll(DAY)].findLast(([, ruledOut]) => !ruledOut)?.[2];
  return DAYS.find((day) => day.toLowerCase() === named?.toLowerCase());
}

function says(content: string): Message {
  return { role: "assistant", content };
}
