"""What an agent starts is its trial's, and work that cannot be told apart errs."""

import pytest
from support.suites import write_suite

APP = """
import asyncio, collections, concurrent.futures as cf, multiprocessing.pool, queue, threading, time
import http.server, urllib.request
import anyio

def pay(order): return "paid"

POOL, OLD_POOL = cf.ThreadPoolExecutor(2), multiprocessing.pool.ThreadPool(2)
list(POOL.map(time.sleep, [0.01, 0.01]))

def joined(thread): thread.start(); thread.join()
def thread(n): joined(threading.Thread(target=pay, args=[n]))
def timer(n): joined(threading.Timer(0.01, pay, [n]))
def subclass(n):
    class Payer(threading.Thread):
        def run(self): thread(n)
    joined(Payer())
def warm(n): POOL.submit(pay, n).result()
def mapped(n): list(POOL.map(pay, [n]))
def callback(n):
    done = threading.Event()
    POOL.submit(time.sleep, 0.02).add_done_callback(lambda _: (pay(n), done.set()))
    done.wait()
def applied(n): OLD_POOL.apply(pay, [n])
def old_map(n): OLD_POOL.map(pay, [n])
def old_imap(n): list(OLD_POOL.imap(func=pay, iterable=[n]))
def old_callback(n): OLD_POOL.apply_async(int, [n], {}, pay).wait()
async def executor(n): await asyncio.get_running_loop().run_in_executor(None, pay, n)
async def named_executor(n): await asyncio.get_running_loop().run_in_executor(POOL, pay, n)
async def anyios(n): await anyio.to_thread.run_sync(pay, n)
def own_queue(n):
    jobs, done = queue.Queue(), threading.Event()
    def work():
        while True: pay(jobs.get()); done.set()
    threading.Thread(target=work, daemon=True).start()
    jobs.put(n); done.wait(); time.sleep(0.05)

class Service:
    def __init__(self, jobs, handle=lambda job: job(), each=False):
        self.jobs, self.handle, self.each, self.lock = jobs, handle, each, threading.Lock()
    def take(self):
        return self.jobs.get() if hasattr(self.jobs, "get") else self.jobs and self.jobs.pop()
    def work(self):
        while True:
            if job := self.take(): self.handle(job)
            time.sleep(0.001)
    def start(self):
        if self.each or self.lock.acquire(False):
            threading.Thread(target=self.work, daemon=True).start()
        return self
    def __call__(self, n):
        done = threading.Event()
        self.start(); time.sleep(0.1)
        (getattr(self.jobs, "put", None) or self.jobs.append)(lambda: (pay(n), done.set()))
        done.wait()

lazy, simple = Service(queue.Queue()), Service(queue.SimpleQueue())
polled, listed = Service(collections.deque()), Service([])
early, one_each = Service(queue.Queue()).start(), Service(queue.Queue(), each=True)
dispatching = Service(queue.Queue(), POOL.submit)

JOBS = None
async def handle(done): done.set_result(pay(1))
async def work():
    while True: asyncio.create_task(handle(await JOBS.get()))
async def task(n):
    global JOBS, WORKER
    if JOBS is None: JOBS, WORKER = asyncio.Queue(), asyncio.create_task(work())
    await asyncio.sleep(0.1)
    JOBS.put_nowait(done := asyncio.get_running_loop().create_future())
    await done

class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self): pay(1); self.send_response(204); self.end_headers()
SERVER, ONCE = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler), threading.Lock()
def served(n):
    if ONCE.acquire(False): threading.Thread(target=SERVER.serve_forever, daemon=True).start()
    time.sleep(0.1)
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    opener.open(f"http://127.0.0.1:{SERVER.server_port}").close()
"""
OWN = """thread timer subclass warm mapped callback applied old_map old_imap old_callback executor
named_executor anyios own_queue"""
SHARED = "lazy simple polled listed early one_each dispatching task served"


def suite(project, names, check):
    project.write("app.py", APP)
    write_suite(
        project,
        f"""
        import app, concurrent.futures as cf
        BEFORE = threading.Thread.start, cf.ThreadPoolExecutor.submit
        AGENTS = {{name: ep.intercept(getattr(app, name), app.pay) for name in {names.split()}}}
        @ep.task(7, agent=AGENTS, trials=3, timeout=8)
        def test_a(trial): assert {check}
        def test_later():
            assert BEFORE == (threading.Thread.start, cf.ThreadPoolExecutor.submit)
            app.warm(1), app.applied(1)
        """,
    )


@pytest.mark.parametrize("plugins", [[], ["-p", "no:check"]], ids=["pytest-check", "alone"])
def test_each_trial_has_its_own_call(project, plugins):
    suite(project, OWN, "[call.arguments for call in trial.calls] == [{'order': 7}]")
    result = project.pytest(*plugins)
    assert result.code == 0, result.text


@pytest.mark.parametrize("concurrency", [1, 3])
def test_a_worker_for_several_trials_passes_none(project, concurrency):
    suite(project, SHARED, "not trial.calls.named('pay')")
    result = project.pytest("-p", "no:check", f"--eval-concurrency={concurrency}")
    assert ": 0 passed" in result.text or "planned: 27 errored" in result.text, result.text
    assert "isolate" in result.text
    assert "time-out" not in result.text


def test_in_a_process_of_its_own_the_worker_is_the_trials(project):
    suite(project, "lazy task served", "len(trial.calls.named('pay')) == 1")
    result = project.pytest("--eval-isolate", "-k", "not later")
    assert result.code == 0, result.text
