// Where the data comes from: the server of `rankcast view`, or, in a run's own index.html, the feed beside it.

const served = document.body.classList.contains("served");
const RETRY_MS = 3000;

function queryOf(params) {
  const pairs = Object.entries(params).flatMap(([name, value]) => [value ?? []].flat().map((item) => [name, item]));
  return new URLSearchParams(pairs);
}

let requestsUnderWay = 0;

async function api(path, params = {}, { signal, as = "json" } = {}) {
  requestsUnderWay++;
  try {
    const response = await fetch(`api/${path}?${queryOf(params)}`, { signal });
    if (!response.ok) throw Object.assign(new Error(await response.text()), { status: response.status });
    return await (as === "bytes" ? response.arrayBuffer() : response.json());
  } finally {
    requestsUnderWay--;
  }
}

const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

/** Until nothing has been under way at two looks in a row, or for two seconds at most. */
async function serverAtRest() {
  for (let looks = 0, quiet = 0; looks < 20 && quiet < 2; looks++) {
    await pause(100);
    quiet = requestsUnderWay ? 0 : quiet + 1;
  }
}

/** By run id, and then by request. */
const answers = new Map();

/** The server's newest answer about a run, or undefined. It is asked again when `token` changes, and then drawn. */
function runData(run, path, params = {}, token = run.token) {
  if (answers.get(run.id)?.birth !== run.birth) answers.set(run.id, Object.assign(new Map(), { birth: run.birth }));
  const own = answers.get(run.id);
  const name = `${path}?${queryOf(params)}`;
  if (!own.has(name)) own.set(name, {});
  const answer = own.get(name);
  if (answer.token !== token && !answer.waiting) {
    Object.assign(answer, { token, waiting: true });
    const settle = (fields) => {
      Object.assign(answer, { waiting: false }, fields);
      tabs.refresh();
    };
    const fail = (error) => {
      answer.error = error;
      setTimeout(settle, RETRY_MS, { token: null });
      tabs.refresh();
    };
    api(path, { run: run.id, ...params }).then((value) => settle({ value, error: null }), fail);
  }
  return answer.value;
}

/** Why something of this run could not be loaded, if that is so. */
const failureOf = (run) => [...(answers.get(run.id)?.values() ?? [])].find(({ error }) => error)?.error;

/** `path` is quoted already. A run that is written anew has the same names, which a browser would take from its cache. */
function fileUrl(run, path) {
  return served ? `files/${path}?${queryOf({ run: run.id, v: run.birth })}` : `${path}?v=${run.birth}`;
}
