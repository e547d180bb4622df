"""The thread pool. Its hot path is machine code, because waking a Python thread takes longer than a small kernel.

A job is a kernel and a range that is cut into chunks. The caller takes chunks from the front and the
workers from the back, so nobody waits for a worker that is asleep, and with two threads each tends
to get the half that it had last time. A worker spins for a moment after a job, then sleeps in Python.
"""

from __future__ import annotations

import ctypes
import functools
import queue
import struct

from ..._core.locks import fork_safe_lock, in_forked_child
from ..._core.threads import start_daemon
from . import compiler

CHUNKS_PER_THREAD = 8
HELPERS, AWAKE = 3, 32  # a word of a job, and one of the shared state
_SPINS = 4000  # of the processor's pause instruction: 0.1 to 0.2 ms

# The shared state, in 8-byte words. Word 0 is all that an idle worker reads: the next chunk (bits 0 to 23), the
# end of the unclaimed chunks (24 to 47) and how many workers may help (48 on). Whoever claims a chunk from it
# may then read the job, which cannot change until that chunk is done.
#   8: chunks done   16: owned by a caller   24 to 28: kernel, loops, operands, element count, chunk size
#   32: workers that are awake   40: until when callers work alone
#
# A worker that loses its core in the middle of a chunk holds the caller up for milliseconds. Then the machine is busy,
# and callers do without workers for a few times as long.
_SOURCE = """
define internal void @run_chunk(ptr %state, i64 %chunk) nounwind {
  %at_job = getelementptr i64, ptr %state, i64 24
  %job = load {ptr, ptr, ptr, i64, i64}, ptr %at_job
  %kernel = extractvalue {ptr, ptr, ptr, i64, i64} %job, 0
  %loops = extractvalue {ptr, ptr, ptr, i64, i64} %job, 1
  %operands = extractvalue {ptr, ptr, ptr, i64, i64} %job, 2
  %count = extractvalue {ptr, ptr, ptr, i64, i64} %job, 3
  %size = extractvalue {ptr, ptr, ptr, i64, i64} %job, 4
  %begin = mul i64 %chunk, %size
  %next = add i64 %begin, %size
  %end = call i64 @llvm.smin.i64(i64 %next, i64 %count)
  call void %kernel(ptr %loops, ptr %operands, i64 %begin, i64 %end)
  %at_done = getelementptr i64, ptr %state, i64 8
  %before = atomicrmw add ptr %at_done, i64 1 acq_rel
  ret void
}

; Runs one chunk if this thread may and there is one. The caller is worker -1.
define internal i1 @step(ptr %state, i64 %worker) nounwind {
entry:
  br label %look
look:
  %word = load atomic i64, ptr %state acquire, align 8
  %front = and i64 %word, 16777215
  %upper = lshr i64 %word, 24
  %back = and i64 %upper, 16777215
  %helpers = lshr i64 %word, 48
  %any = icmp ult i64 %front, %back
  %invited = icmp slt i64 %worker, %helpers
  %go = and i1 %any, %invited
  br i1 %go, label %claim, label %idle
claim:
  %is_caller = icmp slt i64 %worker, 0
  %change = select i1 %is_caller, i64 1, i64 -16777216
  %claimed = add i64 %word, %change
  %outcome = cmpxchg ptr %state, i64 %word, i64 %claimed acq_rel acquire
  %won = extractvalue {i64, i1} %outcome, 1
  br i1 %won, label %run, label %look
run:
  %last = sub i64 %back, 1
  %chunk = select i1 %is_caller, i64 %front, i64 %last
  call void @run_chunk(ptr %state, i64 %chunk)
  ret i1 true
idle:
  ret i1 false
}

define void @serve(ptr %state, i64 %worker, i64 %spins) nounwind {
entry:
  %at_awake = getelementptr i64, ptr %state, i64 32
  %fewer_awake = atomicrmw add ptr %at_awake, i64 1 monotonic
  br label %again
again:
  %left = phi i64 [%spins, %entry], [%spins, %again], [%fewer, %wait]
  %worked = call i1 @step(ptr %state, i64 %worker)
  br i1 %worked, label %again, label %wait
wait:
  PAUSE
  %fewer = sub i64 %left, 1
  %more = icmp sgt i64 %fewer, 0
  br i1 %more, label %again, label %sleep
sleep:
  %more_awake = atomicrmw sub ptr %at_awake, i64 1 monotonic
  ret void
}

define internal i64 @now() nounwind {
  %time = alloca {i64, i64}
  %base = call i32 @timespec_get(ptr %time, i32 1)
  %both = load {i64, i64}, ptr %time
  %seconds = extractvalue {i64, i64} %both, 0
  %rest = extractvalue {i64, i64} %both, 1
  %low = and i64 %rest, 4294967295
  %whole = mul i64 %seconds, 1000000000
  %sum = add i64 %whole, %low
  ret i64 %sum
}

define void @launch(ptr %state, ptr %prepared, ptr %operands) nounwind {
entry:
  %header = load {ptr, i64, i64, i64}, ptr %prepared
  %kernel = extractvalue {ptr, i64, i64, i64} %header, 0
  %count = extractvalue {ptr, i64, i64, i64} %header, 1
  %size = extractvalue {ptr, i64, i64, i64} %header, 2
  %helpers = extractvalue {ptr, i64, i64, i64} %header, 3
  %loops = getelementptr i64, ptr %prepared, i64 4
  %at_owned = getelementptr i64, ptr %state, i64 16
  %solo = icmp eq i64 %helpers, 0
  br i1 %solo, label %alone, label %consider
consider:
  %start = call i64 @now()
  %at_until = getelementptr i64, ptr %state, i64 40
  %until = load atomic i64, ptr %at_until monotonic, align 8
  %remaining = sub i64 %until, %start
  %is_resting = icmp ult i64 %remaining, 1000000000
  br i1 %is_resting, label %alone, label %acquire
acquire:
  %was_owned = atomicrmw xchg ptr %at_owned, i64 1 acquire
  %busy = icmp ne i64 %was_owned, 0
  br i1 %busy, label %alone, label %publish
alone:
  call void %kernel(ptr %loops, ptr %operands, i64 0, i64 %count)
  ret void
publish:
  %job0 = insertvalue {ptr, ptr, ptr, i64, i64} poison, ptr %kernel, 0
  %job1 = insertvalue {ptr, ptr, ptr, i64, i64} %job0, ptr %loops, 1
  %job2 = insertvalue {ptr, ptr, ptr, i64, i64} %job1, ptr %operands, 2
  %job3 = insertvalue {ptr, ptr, ptr, i64, i64} %job2, i64 %count, 3
  %job = insertvalue {ptr, ptr, ptr, i64, i64} %job3, i64 %size, 4
  %at_job = getelementptr i64, ptr %state, i64 24
  store {ptr, ptr, ptr, i64, i64} %job, ptr %at_job
  %at_done = getelementptr i64, ptr %state, i64 8
  store atomic i64 0, ptr %at_done monotonic, align 8
  %less = sub i64 %count, 1
  %whole = udiv i64 %less, %size
  %chunks = add i64 %whole, 1
  %back = shl i64 %chunks, 24
  %invited = shl i64 %helpers, 48
  %word = or i64 %back, %invited
  store atomic i64 %word, ptr %state release, align 8
  br label %work
work:
  %worked = call i1 @step(ptr %state, i64 -1)
  br i1 %worked, label %work, label %idle
idle:
  %middle = call i64 @now()
  br label %wait
wait:
  PAUSE
  %done = load atomic i64, ptr %at_done acquire, align 8
  %finished = icmp eq i64 %done, %chunks
  br i1 %finished, label %judge, label %wait
judge:
  %end = call i64 @now()
  %own = sub i64 %middle, %start
  %waited = sub i64 %end, %middle
  %lost = sub i64 %waited, %own
  %is_busy = icmp sgt i64 %lost, 1000000
  br i1 %is_busy, label %rest, label %release
rest:
  %pause = mul i64 %lost, 8
  %later = add i64 %end, %pause
  store atomic i64 %later, ptr %at_until monotonic, align 8
  br label %release
release:
  store atomic i64 0, ptr %at_owned release, align 8
  ret void
}

declare i64 @llvm.smin.i64(i64, i64)
declare i32 @timespec_get(ptr, i32)
"""


@functools.cache
def _native() -> list[compiler.Code]:
    if compiler.is_x86():
        pause, declaration = "call void @llvm.x86.sse2.pause()", "declare void @llvm.x86.sse2.pause()"
    else:
        pause, declaration = "call void @llvm.aarch64.isb(i32 15)", "declare void @llvm.aarch64.isb(i32)"
    functions = compiler.compile_functions(_SOURCE.replace("PAUSE", pause) + declaration, "serve", "launch")
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(functions))  # a worker may be spinning while the interpreter exits
    return functions


def prepare(kernel: int, loops: bytes, count: int, threads: int, grain: int, chunks: int = CHUNKS_PER_THREAD) -> bytes:
    """A job, but for its operands. A thread's share is cut into `chunks`, multiples of `grain`, a power of two."""
    size = ((count - 1) // (threads * chunks) | grain - 1) + 1
    return struct.pack("4Q", kernel, count, size, threads - 1) + loops


class ThreadPool:
    def __init__(self) -> None:
        pointer, word = ctypes.c_void_p, ctypes.c_int64
        serve, launch = _native()
        self._serve = ctypes.CFUNCTYPE(None, pointer, word, word)(serve)
        self._launch = ctypes.CFUNCTYPE(None, pointer, ctypes.c_char_p, ctypes.c_char_p)(launch)
        self._memory = (ctypes.c_int64 * 56)()
        self._state = pointer(-(-ctypes.addressof(self._memory) // 64) * 64)
        self.addresses = int(launch), self._state.value or 0  # for native code that launches jobs itself
        self._alarms: dict[int, queue.SimpleQueue[None]] = {}
        self._asleep: set[int] = set()
        self._workers = self._wanted = 0
        self._hiring = fork_safe_lock()

    def run(self, job: bytes, operands: bytes, threads: int) -> None:
        helpers = threads - 1
        if helpers > self._workers:
            self._hire(helpers)
        try:
            self._wanted = helpers
            if self._asleep:
                self._wake(helpers)
            self._launch(self._state, job, operands)
        finally:
            self._wanted = 0

    def wake(self, helpers: int) -> None:
        self._hire(helpers)
        self._wake(helpers)

    def _wake(self, helpers: int) -> None:
        for worker in range(helpers):
            if worker in self._asleep and (alarm := self._alarms[worker]).empty():
                alarm.put(None)

    def _hire(self, wanted: int) -> None:
        with self._hiring:
            while self._workers < wanted:
                try:
                    start_daemon(f"gputensor-{self._workers}", functools.partial(self._work, self._workers))
                except RuntimeError:  # no more threads, or the interpreter is exiting: the caller does the work
                    return
                self._workers += 1

    def _work(self, worker: int) -> None:
        alarm: queue.SimpleQueue[None] = queue.SimpleQueue()
        while self._alarms.setdefault(worker, alarm) is alarm:  # after Ctrl-C in `_hire`, two may have one number
            self._serve(self._state, worker, _SPINS)
            self._asleep.add(worker)
            # A job may have started while this thread waited for the GIL, too early to wake it.
            if worker >= self._wanted:
                alarm.get()
            self._asleep.discard(worker)


pool = functools.cache(ThreadPool)
in_forked_child(pool.cache_clear)
