/** Estimating tokens. Each model has its own tokenizer, and most are not public. */

import type { Message } from "osier";
import { callsOf, contentOf } from "./messages";

const ASCII_PER_TOKEN = 4;
const PER_MESSAGE = 4;
/** About what providers charge for an image or a page. */
const PER_ATTACHMENT = 1000;

/** Other scripts take about a token for each character. */
export function tokensOfText(text: string): number {
  const other = text.replace(/[\0-\x7f]+/g, "").length;
  return Math.ceil((text.length - other) / ASCII_PER_TOKEN) + other;
}

export function tokensOf(message: Message): number {
  const { text, attachments } = contentOf(message);
  let tokens = PER_MESSAGE + tokensOfText(text) + attachments * PER_ATTACHMENT;
  if (typeof message.reasoning === "string") tokens += tokensOfText(message.reasoning);
  for (const { function: called } of callsOf(message)) {
    tokens += PER_MESSAGE + tokensOfText(called.name + called.arguments);
  }
  return tokens;
}

/** The text in pieces of at most about `tokens` each. None ends in half a character. */
export function piecesOf(text: string, tokens: number): string[] {
  const pieces: string[] = [];
  for (let start = 0; start < text.length; ) {
    let piece = text.slice(start, start + tokens * ASCII_PER_TOKEN);
    while (piece.length > 2 && tokensOfText(piece) > tokens) piece = piece.slice(0, Math.floor(piece.length * 0.8));
    if (!piece.isWellFormed()) piece = text.slice(start, start + piece.length + 1);
    pieces.push(piece);
    start += piece.length;
  }
  return pieces;
}
