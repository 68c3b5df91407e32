import assert from "node:assert/strict";
import { check } from "./world.js";

const ALWAYS_PEAK = 'hours = ["00:00-24:00"]';

check("markup in a name, a command or a log stays text in every view", async ({ page, visit, see, duly, submit }) => {
  const markup = "<img id=x>";
  const job = submit({ name: markup, tasks: [{ name: markup, command: `echo '${markup}'; false` }] });
  duly("schedule", "add", "yearly", "0 0 1 1 *", "--", "echo", markup);
  const task = `tasks/${Number(job) + 1}`;
  const places = [
    [task, ".log"],
    [task, "h1"],
    [task, ".command"],
    [`jobs/${job}`, ".node text"],
    ["tasks", "td"],
    ["jobs", "td"],
    ["timeline", ".lane"],
    ["events", "td"],
    ["schedules", "td"],
    ["overview", "td"],
  ];
  for (const [view, selector] of places) {
    await visit(view);
    await see(selector, markup);
    assert.equal(await page.locator("main img, #x").count(), 0, view);
  }
  await assert.rejects(page.evaluate("document.body.innerHTML = '<p>'"), /TrustedHTML/);
});

check(
  "a deferred task says why it waits, and can be held, released and run now",
  async ({ page, visit, see, press, duly }) => {
    await visit("overview");
    await see(".empty", "No tasks yet");
    const id = duly("add", "--name", "backup", "--within", "4h", "--", "echo", "saved");
    await see(".card", /Deferrable.*1 queued/);
    await see(".tag", /^peak$/);

    await visit("timeline?range=8h");
    await see(".lane .expected");
    const [tolerance, run, now] = await Promise.all(
      [".lane .tolerance", ".lane .span.expected", ".backdrop .now"].map((mark) => page.locator(mark).boundingBox()),
    );
    assert(tolerance && run && now);
    assert(run.x > now.x + tolerance.width / 2 && run.x <= tolerance.x + tolerance.width, "late in its tolerance");

    await visit(`tasks/${id}`);
    await see(".note", /peak hours.*tolerance ends/i);
    await press("Hold");
    await see("header .held");
    await press("Release");
    await see("header .queued");
    await press("Run now");
    await see(".log", "saved");
    await see("header .succeeded");
    await visit("timeline?range=5m");
    await see(".lane .span.succeeded");
    assert(JSON.parse(duly("show", id, "--json")).start_by, "an ended task keeps its tolerance, for the timeline");
  },
  ALWAYS_PEAK,
);

check("a slowed task says how much, and for whom", async ({ visit, see, duly }) => {
  const batch = duly("add", "--cpus", "4", "--", "sleep", "999");
  await visit(`tasks/${batch}`);
  await see("header .running");
  const urgent = duly("add", "--within", "1s", "--cpus", "2", "--", "sleep", "999");
  await see(".note", `At 50% of its speed: gives way to task ${urgent}`);
  await visit("tasks");
  await see("td", "At 50% of its speed");
  await visit("nodes");
  await see(".card", "1 task, giving up 2 of the CPUs");
});

check("tasks are paged, filtered and searched by the daemon", async ({ page, visit, see, press, duly, submit }) => {
  duly("drain");
  submit({ tasks: Array.from({ length: 3000 }, (_, index) => ({ name: `part-${index}-end`, command: "true" })) });
  await visit("tasks");
  await see("tbody tr:first-child", "part-2999-end");
  assert.equal(await page.locator("tbody tr").count(), 50);
  await press("Older");
  await see("tbody tr:first-child", "part-2949-end");

  await page.keyboard.press("/");
  await page.keyboard.type("part-7-end");
  await page.locator("tbody tr:only-child").getByRole("link", { name: "part-7-end" }).click();
  await press("Cancel");
  await see("header .cancelled");
  await visit("tasks");
  await press("cancelled 1");
  await see("tbody tr:only-child", "part-7-end");
});

check("schedules run and pause, and nodes drain", async ({ visit, see, press, duly }) => {
  duly("schedule", "add", "reindex", "0 0 1 1 *", "--", "true");
  await visit("schedules");
  await press("Run now");
  await see(".run.succeeded");
  await press("Pause");
  await see(".tag", "paused");

  await visit("nodes");
  await see(".card", /connected.*0 of 4 reserved/);
  await press("Drain");
  await see("button", "Resume");
  assert.equal(JSON.parse(duly("status", "--json")).drained, true);
});

check("the page reports an outage, and catches up after it", async (world) => {
  const { see } = world;
  const id = world.duly("add", "-c", `echo before; ${world.gate("go")}; echo after`);
  await world.visit(`tasks/${id}`);
  await see(".log", "before");
  await world.daemon?.stop();
  await see("#banner", "catches up by itself");
  world.open("go");
  await world.startDaemon();
  await see(".log", /^before\nafter\n$/);
  await see("#banner:empty");
  await world.ui?.stop();
  await see("#banner", "Run duly ui again");
});

check("a hidden page asks nothing of the daemon", async ({ page, visit, see, duly }) => {
  await page.clock.install();
  await visit("tasks");
  await see(".empty");
  const hide = (/** @type {boolean} */ value) =>
    page.evaluate((value) => {
      Object.defineProperty(document, "hidden", { value, configurable: true });
      document.dispatchEvent(new Event("visibilitychange"));
    }, value);
  await hide(true);
  duly("add", "--name", "unseen", "--", "true");
  let calls = 0;
  await page.exposeFunction("called", () => calls++);
  await page.evaluate("{ const real = fetch; fetch = (...args) => (called(), real(...args)); }");
  await page.clock.runFor(60_000);
  assert.equal(calls, 0);
  await hide(false);
  await see("td", "unseen");
  assert(calls > 0);
});
