// Runs the programs of `programs.js` on LangGraph.js. Each line of input calls a method of `Thread`, and gets one line back.

import { createInterface } from "node:readline";
import { Command, MemorySaver } from "@langchain/langgraph";

const programs = await import("./programs.js");
const THREAD = { configurable: { thread_id: "t" } };

const plain = (values) => ({ ...values, chat: values.chat.map((message) => [message.id, message.content]) });

function names(tasks) {
  return [...new Set(tasks.map((task) => task.name).filter((name) => !name.startsWith("__error_handler__")))].sort();
}

class Thread {
  open(name) {
    this.app = programs[name];
    this.app.checkpointer = new MemorySaver();
  }

  set_broken(broken) {
    process.env.BROKEN = broken ? "1" : "0";
  }

  invoke(input, config = THREAD) {
    return this.call(() => this.app.invoke(input, { ...config, durability: "sync", recursionLimit: 10_000 }));
  }

  run(delta) {
    return this.invoke(delta);
  }

  resume() {
    return this.invoke(null);
  }

  answer(place, answer) {
    return this.invoke(new Command({ resume: { [this.interrupts[place].id]: answer } }));
  }

  fork(step) {
    return this.invoke(null, this.checkpoints[step]);
  }

  update(delta, asNode, step) {
    return this.call(() => this.app.updateState(step === undefined ? THREAD : this.checkpoints[step], delta, asNode));
  }

  async has_finished_tasks() {
    return (await this.app.getState(THREAD)).tasks.some((task) => task.result != null);
  }

  async steps() {
    const snapshots = [];
    for (let config = (await this.app.checkpointer.getTuple(THREAD)).parentConfig; config; ) {
      const snapshot = await this.app.getState(config);
      if (!["input", "fork"].includes(snapshot.metadata.source)) snapshots.unshift(snapshot);
      config = snapshot.parentConfig;
    }
    this.checkpoints = snapshots.map((snapshot) => snapshot.config);
    return snapshots.map((snapshot) => [plain(snapshot.values), names(snapshot.tasks)]);
  }

  async call(work) {
    let result;
    let snapshot;
    try {
      result = await work();
      snapshot = await this.app.getState(THREAD);
    } catch (thrown) {
      const messages = (thrown.errors ?? [thrown]).map((error) => error.message).join();
      if (/only (receive )?one/.test(messages)) return { status: "conflict" };
      if (messages.includes("broken")) return { status: "failed" };
      throw thrown;
    }
    const waiting = snapshot.tasks.filter((task) => snapshot.next.includes(task.name) && task.result == null);
    // A task in the snapshot may still list a question that has been answered.
    this.interrupts = (result?.__interrupt__ ?? []).filter((each) => each.value !== undefined);
    this.interrupts.sort((a, b) => Number(a.value > b.value) - Number(a.value < b.value));
    const questions = this.interrupts.map((each) => each.value);
    return {
      status: waiting.length > 0 ? "paused" : "done",
      state: plain(snapshot.values),
      next: names(waiting),
      questions,
    };
  }
}

const thread = new Thread();
for await (const line of createInterface({ input: process.stdin })) {
  const [method, ...args] = JSON.parse(line);
  try {
    console.log(JSON.stringify({ result: (await thread[method](...args)) ?? null }));
  } catch (error) {
    console.log(JSON.stringify({ error: String(error.stack) }));
  }
}
