import { render } from "preact";
import { useEffect, useState } from "preact/hooks";
import { endpoint, hasKey, server, setKey, useLoad } from "./api";
import { Loaded, submitted } from "./parts/basics";
import { go, href, type Route, useRoute } from "./route";
import { ThreadView } from "./thread/ThreadView";
import type { Graph, Threads } from "./types";
import { Inbox } from "./views/Inbox";
import { NewRun } from "./views/NewRun";
import { Plugins } from "./views/Plugins";
import { ThreadList } from "./views/ThreadList";

const VIEWS = { run: "Run", threads: "Threads", inbox: "Inbox", plugins: "Plugins" };
const THEME = "osier-theme";

function App() {
  const [isLocked, setLocked] = useState(false);
  useEffect(() => server.addEventListener("locked", () => setLocked(true)), []);
  return isLocked ? <Unlock /> : <Unlocked />;
}

function Unlocked() {
  const route = useRoute();
  const graphs = useLoad<Graph[]>(endpoint("graphs"), 5000);
  const graph = graphs.data?.find(({ name }) => !route.graph || name === route.graph);
  const view = route.thread ? "threads" : (route.view ?? "run");
  useEffect(() => {
    document.title = [route.thread, graph?.name, "Osier"].filter(Boolean).join(" · ");
  }, [route.thread, graph?.name]);
  return (
    <>
      <Header graphs={graphs.data ?? []} graph={graph?.name} view={view} />
      <main>
        <Loaded from={graphs}>
          {() =>
            graph ? (
              <View key={graph.name} graph={graph} route={route} />
            ) : (
              <p class="empty">This server has no graph called “{route.graph}”. Pick one above.</p>
            )
          }
        </Loaded>
      </main>
    </>
  );
}

function View({ graph, route }: { graph: Graph; route: Route }) {
  if (route.thread) return <ThreadView key={route.thread} graph={graph} thread={route.thread} route={route} />;
  if (route.view === "threads") return <ThreadList graph={graph.name} route={route} />;
  if (route.view === "inbox") return <Inbox route={route} />;
  if (route.view === "plugins") return <Plugins graph={graph} route={route} />;
  return <NewRun graph={graph} route={route} />;
}

function Header({ graphs, graph, view }: { graphs: Graph[]; graph?: string; view: string }) {
  const waiting = useLoad<Threads>(endpoint("threads", { status: "paused", limit: "0" }), 3000).data?.total;
  return (
    <header class="top">
      <a class="brand" href={href({ graph })}>
        <img src="/inspector/icon.svg" alt="" /> Osier
      </a>
      <select
        aria-label="Graph"
        value={graph}
        onChange={(event) => go(href({ graph: event.currentTarget.value, view }))}
      >
        {graphs.map(({ name }) => (
          <option key={name} value={name}>
            {name}
          </option>
        ))}
      </select>
      <nav aria-label="Views">
        {Object.entries(VIEWS).map(([name, title]) => (
          <a key={name} href={href({ graph, view: name })} aria-current={name === view && "page"}>
            {title} {name === "inbox" && waiting ? <span class="count">{waiting.toLocaleString("en")}</span> : null}
          </a>
        ))}
      </nav>
      <select aria-label="Theme" onChange={(event) => setTheme(event.currentTarget.value)}>
        {["Auto", "Light", "Dark"].map((name) => (
          <option key={name} value={name} selected={name === localStorage.getItem(THEME)}>
            {name}
          </option>
        ))}
      </select>
    </header>
  );
}

function Unlock() {
  const unlock = (fields: Record<string, string>) => {
    setKey(fields.key ?? "");
    location.reload();
  };
  return (
    <main>
      <form class="card unlock" onSubmit={submitted(unlock)}>
        <h1>This server needs its key, or your token</h1>
        {hasKey() && (
          <p class="problem" role="alert">
            That key was refused, or has expired.
          </p>
        )}
        <label>
          Key <span class="hint">the server’s OSIER_API_KEY or a user’s JWT, kept until this tab closes</span>
          <input name="key" type="password" required pattern="[ -~]+" />
        </label>
        <button type="submit" class="primary">
          Unlock
        </button>
      </form>
    </main>
  );
}

function setTheme(theme: string) {
  localStorage.setItem(THEME, theme);
  document.documentElement.dataset.theme = theme.toLowerCase();
}

setTheme(localStorage.getItem(THEME) ?? "Auto");
render(<App />, document.body);
