"""Usage: power.py [ROUND]

Checks what earlier boots reported (the file `reported`) against the daemon. Given a round, it then submits, runs and
removes tasks, reports on standard output what was acknowledged and what started, and cuts the power meanwhile.
"""

import collections
import http.client
import json
import os
import random
import socket
import sys
import threading
import time
import traceback

STARTS = "/run/starts"
LARGE = 100_000
speaking = threading.Lock()
answered = threading.Event()


class Daemon(http.client.HTTPConnection):
    def __init__(self):
        super().__init__("duly")

    def connect(self):
        self.sock = socket.socket(socket.AF_UNIX)
        self.sock.settimeout(120)
        self.sock.connect("/run/duly/duly.sock")

    def raw(self, path, body=None):
        self.request("GET" if body is None else "POST", path, body and json.dumps(body), {"Content-Type": "application/json"})
        answer = self.getresponse()
        text = answer.read()
        assert answer.status < 300, (path, answer.status, text)
        return text

    def call(self, path, body=None):
        return json.loads(self.raw(path, body))

    def tasks(self):
        page = self.call("/v1/tasks?limit=1000")
        yield from page["tasks"]
        while page["next"]:
            page = self.call(f"/v1/tasks?limit=1000&cursor={page['next']}")
            yield from page["tasks"]


def report(**fact):
    with speaking:
        print(json.dumps(fact), flush=True)


def filler(seed):
    return random.Random(seed).randbytes(LARGE // 2).hex()


def task(name, kind):
    """The same name and kind always give the same task, so that it can be checked later."""
    if kind == "large":
        return {"name": name, "command": ["true", filler(name)], "env": {"FILL": filler(name + "env")}, "at": "1000h"}
    start = f"until [ -p {STARTS} ]; do sleep 0.5; done; echo $DULY_TASK_ID >{STARTS}"
    return {"name": name} | {
        "silent": {"command": start},
        "printing": {"command": f"{start}; echo {name}"},
        "waiting": {"command": ["true", name], "at": "1000h"},
    }[kind]


def check(recent):
    """Large tasks and logs are read in full if their name starts with `recent`."""
    facts = [json.loads(line) for line in open("reported")]
    acknowledged = [fact for fact in facts if "name" in fact]
    daemon, faults = Daemon(), []
    try:
        stored = {found["id"]: found for found in daemon.tasks()}
    except OSError as error:
        os.system("journalctl --no-pager --boot --unit duly --lines 5")
        sys.exit(f"LOST: the daemon does not answer: {error!r}")
    for fact in acknowledged:
        found, wanted = stored.get(fact["id"]), task(fact["name"], fact["kind"]) if fact["name"].startswith(recent) else None
        if not found or found["name"] != fact["name"]:
            faults.append(f"{fact} is missing")
        elif wanted and fact["kind"] == "large":
            found = daemon.call(f"/v1/tasks/{fact['id']}?env=true")
            if (found["command"], found["spec"]["env"]) != (wanted["command"], wanted["env"]):
                faults.append(f"{fact} has changed")
        elif wanted and fact["kind"] == "printing" and found["state"] == "succeeded":
            if daemon.raw(f"/v1/tasks/{fact['id']}/log").decode() != fact["name"] + "\n":
                faults.append(f"{fact} has lost its log")
    faults += [f"{fact} is back" for fact in facts if fact.get("removed") in stored]
    starts = collections.Counter(fact["started"] for fact in facts if "started" in fact)
    faults += [f"task {id} started {count} times" for id, count in starts.items() if count > 1]
    faults += [f"task {id} started with no record" for id in starts if not stored.get(id, {}).get("attempts")]
    if faults:
        sys.exit(f"LOST: {len(faults)} faults among {len(acknowledged)} acknowledged tasks, such as {faults[:3]}")
    large = sum(fact["kind"] == "large" for fact in acknowledged)
    removed = sum("removed" in fact for fact in facts)
    print(f"checked {len(acknowledged)} acknowledged tasks ({large} large), {len(starts)} starts, {removed} removals")


def submit(prefix, kinds):
    daemon = Daemon()
    for number in range(sys.maxsize):
        name, kind = f"{prefix}{number}", random.choices(list(kinds), kinds.values())[0]
        report(id=daemon.call("/v1/tasks", task(name, kind))["id"], name=name, kind=kind)
        answered.set()


def churn(prefix):
    """Frees space, so that the store reuses it while the power is cut."""
    daemon = Daemon()
    for number in range(sys.maxsize):
        id = daemon.call("/v1/tasks", task(f"{prefix}{number}", "large"))["id"]
        daemon.call("/v1/cancel", {"select": {"ids": [id]}})
        daemon.call("/v1/remove", {"select": {"ids": [id]}})
        report(removed=id)


def hear_starts():
    """Through a pipe, since a file would need a sync, which could stand in for one that duly had missed."""
    os.mkfifo(STARTS + ".new")
    starts = os.fdopen(os.open(STARTS + ".new", os.O_RDWR))
    os.rename(STARTS + ".new", STARTS)
    for line in starts:
        report(started=int(line))


def give_up(failure):
    traceback.print_exception(failure.exc_value)
    os._exit(1)


def work_and_cut(round):
    # A log's sync also flushes the file system's journal, so every other round does without.
    kinds = {"waiting": 10, "large": 1, "printing" if round % 2 else "silent": 4}
    threading.excepthook = give_up
    jobs = [(hear_starts,), (churn, f"churn{round}-")] + [(submit, f"{round}-{n}-", kinds) for n in range(2)]
    for target, *arguments in jobs:
        threading.Thread(target=target, args=arguments, daemon=True).start()
    assert answered.wait(120), "no task was acknowledged"
    time.sleep(random.uniform(3, 6))
    with open("/proc/sysrq-trigger", "w") as switch:
        switch.write("b")


if len(sys.argv) > 1:
    check(f"{int(sys.argv[1]) - 1}-")
    work_and_cut(int(sys.argv[1]))
else:
    check("")
