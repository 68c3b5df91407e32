import assert from "node:assert/strict";
import { readFileSync, writeFileSync } from "node:fs";
import { check } from "./world.js";

/** @import { Locator } from "playwright-core" */
/** @import { TestWorld } from "./world.js" */

/** @param {TestWorld} world @param {Record<string, string>} fields */
async function addTask({ page, press }, fields) {
  await press("Add task");
  for (const [name, value] of Object.entries(fields)) await page.locator(`.panel [name=${name}]`).fill(value);
}

/** Takes hold of something, and moves it there without letting go. @param {TestWorld} world @param {Locator} what @param {Locator} where */
async function pull({ page }, what, where) {
  const middle = async (/** @type {Locator} */ locator) => {
    const box = await locator.boundingBox();
    assert(box);
    return /** @type {const} */ ([box.x + box.width / 2, box.y + box.height / 2]);
  };
  await page.mouse.move(...(await middle(what)));
  await page.mouse.down();
  await page.mouse.move(...(await middle(where)), { steps: 4 });
}

/** @param {TestWorld} world @param {string} name */
const port = ({ node }, name) => node(name).locator("..").locator(".port");

/** @param {TestWorld} world @param {string} from @param {string} to */
async function link(world, from, to) {
  await pull(world, port(world, from), world.node(to));
  await world.page.mouse.up();
}

check("a job is drawn, submitted, watched as it runs, and retried where it failed", async (world) => {
  const { page, see, press } = world;
  await world.visit("editor");
  await addTask(world, { name: "fetch", command: `echo begun; ${world.gate("go")}; echo ended`, estimate: "10m" });
  await addTask(world, { name: "build", command: `test -e ${world.path("fixed")}`, estimate: "20m" });
  await addTask(world, { name: "ship", command: "true", estimate: "5m" });
  await see(".verdict", /3 tasks in 1 wave.*about 20m/);
  await link(world, "fetch", "build");
  await link(world, "build", "ship");
  await see(".verdict", /3 tasks in 3 waves.*about 35m/);

  await press("Submit");
  await see(".node.running.critical", "fetch");
  await world.node("fetch").click();
  await see(".log", /^begun\n$/);
  world.open("go");
  await see(".log", /^begun\nended\n$/);
  await see(".node.failed", "build");
  await see(".node.blocked", "ship");

  world.open("fixed");
  await page.keyboard.press("ArrowRight");
  await see(".panel td", "Exit status 1");
  await page.locator(".panel").getByRole("button", { name: "Retry" }).click();
  await see(".node.succeeded", "ship");
  await see(".panel h2", "Log of attempt 2");
});

check("a cycle is refused as it is drawn, and an arrow dragged away is removed", async (world) => {
  const { page, see } = world;
  await world.visit("editor");
  for (const name of ["a", "b", "c"]) await addTask(world, { name });
  await link(world, "a", "b");
  await link(world, "b", "c");

  await pull(world, port(world, "c"), world.node("a"));
  await see(".whisper", "This would make a cycle");
  await page.mouse.up();
  await see("#toasts", "“c” already depends on “a”");
  assert.equal(await page.locator(".grip").count(), 2);

  await pull(world, page.locator(".grip").last(), page.locator(".hint p"));
  await page.mouse.up();
  await see(".verdict", "3 tasks in 2 waves");
  await world.press("Undo");
  await see(".verdict", "3 tasks in 3 waves");

  await world.press("Submit");
  await see(".verdict", 'task "a" has no command');
  await see(".node.failed[aria-selected=true]", "a");
});

check("a job is drawn by keyboard alone, and outlasts a reload", async ({ page, visit, see }) => {
  await visit("overview");
  await page.keyboard.press("5");
  await see("h1", "Editor");
  const keys = async (/** @type {string} */ names) => {
    for (const name of names.split(" ")) await page.keyboard.press(name);
  };
  await keys("n o n e");
  await page.getByRole("button", { name: "Add task" }).press("Enter");
  // Past the command, the list of tasks takes "o" for "one"; next comes its button.
  await keys("t w o Tab Tab o Tab Space");
  await see(".verdict", "2 tasks in 2 waves");
  await page.reload();
  await see(".verdict", "2 tasks in 2 waves");
});

check("a file is opened, changed and saved with all that the editor has no field for", async (world) => {
  const { page, see } = world;
  const choose = async (/** @type {string} */ text) => {
    writeFileSync(world.path("in.toml"), text);
    const [chooser] = await Promise.all([page.waitForEvent("filechooser"), world.press("Open…")]);
    await chooser.setFiles(world.path("in.toml"));
  };
  await world.visit("editor");
  await choose('[[tasks]]\ncomand = "true"');
  await see("#toasts", 'did you mean "command"');
  await choose(`name = "nightly"
    [[tasks]]
    name = "extract"
    command = ["echo", "a b"]
    kill_grace = "3s"
    [[tasks]]
    name = "load"
    command = "true"
    after = ["extract"]`);
  await world.node("extract").click();
  await page.locator(".panel [name=name]").fill("pull");

  const [download] = await Promise.all([page.waitForEvent("download"), world.press("Save as TOML")]);
  assert.equal(download.suggestedFilename(), "nightly.toml");
  await download.saveAs(world.path("out.toml"));
  assert.deepEqual(JSON.parse(world.duly("plan", "out.toml", "--json")).waves, [["pull"], ["load"]]);
  const saved = readFileSync(world.path("out.toml"), "utf8");
  assert.match(saved, /kill_grace = "3s"/);
  assert.match(saved, /command = \[\s*"echo",\s*"a b",?\s*\]/);
});
