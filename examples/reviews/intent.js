import { terms } from "./text.js";

/** What a customer may want, and the words that suggest it. The earlier one wins a tie. */
const CUES = Object.entries({
  refund: "refund return reimburse money",
  billing: "bill charged overcharged invoice payment card fee subscription renewal cancel price",
  delivery: "delivery deliver shipping courier parcel package late delayed tracking",
  defect: `broke broken crack defective faulty damaged leak stopped died dead tore torn ripped snapped shattered
           apart loose warped split battery warranty missing`,
  sizing: "size small large big tight fit narrow",
  software: "app software update crash bug login password account wifi bluetooth pair connect install setup",
  service: "support service staff rude agent manager waiter waitress reception ignored email unhelpful",
}).map(([intent, words]) => ({ intent, cues: new Set(terms(words)) }));

/**
 * @param {string} review
 * @param {import("./sentiment.js").Sentiment} sentiment
 */
export function intentOf(review, sentiment) {
  const asks = review.includes("?");
  if (sentiment === "positive" && !asks) return "praise";
  const words = terms(review);
  const counted = CUES.map(({ intent, cues }) => ({ intent, count: words.filter((word) => cues.has(word)).length }));
  const [best] = counted.sort((a, b) => b.count - a.count);
  if (best.count > 0) return best.intent;
  if (sentiment === "negative") return "complaint";
  return asks ? "question" : "feedback";
}
