// What a script gets for LangGraph's SQLite and Postgres packages. A graph can be compiled with one, and it is not used.

function refuse() {
  throw new Error("a node cannot use a checkpointer's database; Osier keeps the threads of a graph that it runs");
}

class Saver {
  static fromConnString = () => new Saver();
  setup = async () => {};
  end = async () => {};
  deleteThread = refuse;
  get = refuse;
  getTuple = refuse;
  list = refuse;
  put = refuse;
  putWrites = refuse;
}

export { Saver as PostgresSaver, Saver as SqliteSaver };
