// A real daemon, `duly ui` in front of it, and the page in headless Chromium.

import assert from "node:assert/strict";
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { after, test } from "node:test";
import { setTimeout } from "node:timers/promises";
import { chromium } from "playwright-core";

/** @import { Page } from "playwright-core" */

const DULY = process.env.DULY ?? join(import.meta.dirname, "../../target/debug/duly");
const CHROMIUM = process.env.CHROMIUM ?? execFileSync("which", ["chromium"], { encoding: "utf8" }).trim();

const browser = await chromium.launch({ executablePath: CHROMIUM, args: ["--disable-gpu", "--disable-quic"] });
after(() => browser.close());

/** Starts duly, and returns once it has printed its first line. @param {string[]} args */
async function start(...args) {
  const child = spawn(DULY, args, { stdio: ["ignore", "pipe", "pipe"] });
  let complaints = "";
  child.stderr.on("data", (text) => (complaints += text));
  const ended = once(child, "exit");
  const [line] = await Promise.race([once(child.stdout, "data"), ended.then(() => assert.fail(complaints))]);
  return { line: String(line).trim(), stop: () => (child.kill(), ended) };
}

/** Ends a runner, which would outlive its daemon for as long as it has tasks. @param {number} pid */
async function end(pid) {
  try {
    process.kill(pid);
    // An orphan that nothing reaps stays as a zombie, whose command line is empty.
    while (readFileSync(`/proc/${pid}/cmdline`).length > 0) await setTimeout(10);
  } catch (error) {
    assert.match(String(error), /ESRCH|ENOENT/);
  }
}

class World {
  folder = mkdtempSync(join(tmpdir(), "duly-web-"));
  socket = join(this.folder, "duly.sock");

  /** @param {Page} page @param {string} config */
  constructor(page, config) {
    this.page = page;
    writeFileSync(this.path("duly.toml"), config);
  }

  /** @param {string} name */
  path = (name) => join(this.folder, name);

  async startDaemon() {
    const places = ["--state", this.path("state"), "--socket", this.socket, "--config", this.path("duly.toml")];
    this.daemon = await start("daemon", ...places, "--cpus", "4", "--memory", "8G");
  }

  async startUi() {
    this.ui = await start("ui", "--socket", this.socket);
  }

  /** Runs a command of the command line, and returns what it printed. @param {string[]} args */
  duly = (...args) =>
    execFileSync(DULY, ["--socket", this.socket, ...args], {
      cwd: this.folder,
      encoding: "utf8",
      stdio: "pipe",
    }).trim();

  /** @param {object} job */
  submit = (job) => {
    writeFileSync(this.path("job.json"), JSON.stringify(job));
    return this.duly("submit", "job.json");
  };

  /** A command that runs until `open` is called with the same name. @param {string} name */
  gate = (name) => `until [ -e ${this.path(name)} ]; do sleep 0.05; done`;

  /** @param {string} name */
  open = (name) => writeFileSync(this.path(name), "");

  /** @param {string} view */
  visit = (view) => this.page.goto(`${this.ui?.line}#/${view}`);

  /** @param {string} name */
  press = (name) => this.page.getByRole("button", { name, exact: true }).click();

  /** Waits until the page has such an element. @param {string} selector @param {string | RegExp} [hasText] */
  see = (selector, hasText) => this.page.locator(selector, { hasText }).first().waitFor({ state: "attached" });

  /** A task in a graph. @param {string} name */
  node = (name) => this.page.locator(".node", { has: this.page.getByText(name, { exact: true }) }).locator("rect");

  async close() {
    await this.page.close();
    await this.ui?.stop();
    const [{ runner_pid: runner }] = JSON.parse(this.duly("status", "--json")).nodes;
    await this.daemon?.stop();
    await end(runner);
    rmSync(this.folder, { recursive: true });
  }
}

/**
 * A test with a world of its own. It also fails if a script throws, breaks the content security policy, or asks for
 * anything from elsewhere.
 * @param {string} name @param {(world: World) => Promise<void>} story @param {string} [peak] The `[peak]` settings.
 */
export function check(name, story, peak = "") {
  test(name, async (context) => {
    const page = await browser.newPage({ viewport: { width: 1440, height: 900 } });
    const world = new World(page, `[peak]\nutilization = 1.0\n${peak}`);
    context.after(() => world.close());
    await world.startDaemon();
    await world.startUi();
    /** @type {string[]} */
    const faults = [];
    page.on("pageerror", (error) => faults.push(error.message));
    page.on("console", (line) => line.text().includes("Content Security") && faults.push(line.text()));
    page.on("request", (request) => request.url().startsWith(world.ui?.line ?? "") || faults.push(request.url()));
    await story(world);
    assert.deepEqual(faults, []);
  });
}

/** @typedef {World} TestWorld */
