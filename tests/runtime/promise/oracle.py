"""The promise, as checks on the provider's bill and on finished jobs.

It knows what was asked for and what the provider did. It knows nothing of keys, records or replay.
"""

import math
import re
from collections import defaultdict
from dataclasses import dataclass, field

from tests.runtime.promise.programs import prompt_of, walk


@dataclass(eq=False)
class Grant:
    """Somebody asked for these statements again. Each piece of their work may be paid for `times` more."""

    session: str
    labels: set[str] | None
    """`None` is all of them."""
    times: float = math.inf
    """At most as often as one job makes that call."""
    job: str | None = None
    """The grant lapses once this job is done."""

    def covers(self, session, label):
        return session == self.session and (self.labels is None or label in self.labels)


@dataclass
class Request:
    """What a job was started with."""

    session: str
    rows: str
    key: str | None
    version: int
    budget: float
    account: list = field(default_factory=list)
    """The payments that count against its budget. A resume or a resubmit shares the list."""
    answers: set[str] = field(default_factory=set)
    """The answers that it may use: its own, and those of the jobs that it resumes."""
    paid_before: frozenset = frozenset()
    """The payments that had been made when it was started."""
    may_pay: bool = True
    """False for a plain resubmit after an uncertain call."""
    resumes: tuple = ()
    """The failed jobs that it continues with no redo. What was answered there is not asked again."""
    is_done: bool = False
    stale: set[str] = field(default_factory=set)
    """The takes that it was asked to replace."""
    may_repeat: set = field(default_factory=set)
    """The payments that it may make again if they are lost."""

    @property
    def name(self):
        return self.session, self.rows, self.key


class Oracle:
    def __init__(self):
        self.violations = []
        self.jobs = {}
        self.programs = []
        self.grants = []
        self.shown = {}
        """For each answer, the results that the person saw."""
        self._payments = defaultdict(list)
        self._granted = {}
        self._released = set()
        self._cancelled = set()
        self._pruned = set()
        self._seeds = defaultdict(set)
        self._redraws = defaultdict(int)

    def require(self, holds, violation):
        if not holds:
            self.violations.append(violation)

    # What people ask for

    def grant(self, session, nodes=None, times=math.inf, *, redraws=True):
        labels = nodes and {"twin" if node.kind == "twin" else node.label for node in nodes}
        self.grants.append(Grant(session, labels, times))
        for label in labels or [None]:
            self._redraws[session, label] += redraws
        return self.grants[-1]

    def in_doubt(self, request, *, was_told):
        """What a resume may repeat: the lost calls of its own request, and any of which that request was told."""
        lost = {payment for payment in self._of(request.session) if payment.state == "lost"}
        return {payment for payment in lost if was_told or self.jobs[payment.job].name == request.name}

    def cancelled(self, session):
        self._cancelled |= {payment for payment in self._of(session) if payment.state in ("in flight", "lost")}

    def cut_by_cancels(self):
        """What any later submit or resume may repeat."""
        return set(self._cancelled)

    def pruned(self, job):
        """A call whose outcome is unknown outlives its job."""
        session = self.jobs[job].session
        self._redraws[session, None] += 1
        for payment in self._of(session):
            if payment.job == job and payment.state == "delivered":
                self._pruned.add(payment)
                if payment in self._granted:  # the take that it replaced is not served again
                    self.grants.append(Grant(session, {_label(payment)}, 1))

    def _of(self, session):
        return [payment for work, payments in self._payments.items() if work[0] == session for payment in payments]

    # What the provider does

    def tried(self, payment):
        """A repeat that was asked for writes off the lost call, even if the provider turns it away for free."""
        request = self.jobs[payment.job]
        # A slip's prompt is never the same, so it is known by its request.
        work = payment.session, request.name if _label(payment) == "slip" else payment.prompt
        self._released |= request.may_repeat.intersection(self._payments[work])
        return work

    def paid(self, payment):
        request, work = self.jobs[payment.job], self.tried(payment)
        self._check_repeat(payment, [each for each in self._payments[work] if self._still_counts(each)])
        self._payments[work].append(payment)
        request.account.append(payment)
        self.require(len(request.account) <= request.budget, f"{payment.take} passes a budget of {request.budget}")
        self.require(request.may_pay, f"{payment.take} follows an uncertain call, and nobody has resumed the job")
        self._check_seeds(payment)

    def _still_counts(self, payment):
        is_written_off = payment.state == "lost" and payment in self._released
        return not (payment.state == "failed" or is_written_off or payment in self._pruned)

    def _check_repeat(self, payment, earlier):
        label = _label(payment)
        calls_in_one_job = max(_count(program, label) for program in self.programs)
        if sum(each not in self._granted for each in earlier) < calls_in_one_job:
            return
        if label == "slip" and len(self.programs) > 1:
            return  # with new code, a new prompt is new work
        known = self.jobs[payment.job].paid_before
        for grant in sorted(self.grants, key=lambda grant: grant.job != payment.job):
            is_open = grant.covers(payment.session, label) and not (grant.job and self.jobs[grant.job].is_done)
            # A take that happened to be the first also answers its job's grant, as far as later jobs are concerned.
            made = calls_in_one_job == 1 and sum(each in known and each.job == grant.job for each in earlier)
            uses = max(made, sum(self._granted.get(each) is grant for each in earlier))
            if is_open and uses < min(grant.times, calls_in_one_job):
                self._granted[payment] = grant
                return
        paid = ", ".join(f"{each.take} ({each.state})" for each in earlier)
        self.violations.append(f"{payment.take} pays again for {payment.prompt!r}, unasked, after {paid}")

    def _check_seeds(self, payment):
        """A new seed makes a new prompt, and so would hide a second payment."""
        request = self.jobs[payment.job]
        for label, seed in re.findall(r"(draw\d+)=(\d+)", payment.prompt):
            if all(seed not in seeds for seeds in self._seeds.values()):
                seeds = self._seeds[request.name, label]
                seeds.add(seed)
                allowed = 1 + self._redraws[request.session, label] + self._redraws[request.session, None]
                is_root = any(label in program.nodes() for program in self.programs)
                # A nested meta with another input is another request, with draws of its own.
                has_one_input = is_root or all(_is_constant_around(program, label) for program in self.programs)
                self.require(
                    len(seeds) <= allowed or not has_one_input, f"{payment.take} pays on a new {label}, unasked"
                )

    def cut_off(self, payment):
        self.require(payment.is_queued or payment in self._cancelled, f"{payment.take} was cut off, with no cancel")

    # What jobs return

    def check_output(self, job, output, bill, programs):
        """It must be what one of the programs makes from takes that this session paid for."""
        request = self.jobs[job]
        faults = [list(_mismatches(program.body, "", output, request, bill)) for program in programs]
        labels = [{node.label for node in program.nodes().values() if not node.blocks} for program in programs]
        for found, expected in zip(faults, labels, strict=True):
            found += [f"{label} is of other code" for label in {key.partition(":")[0] for key in output} - expected]
        self.require(not all(faults), f"the output {output} is stale: {faults}")
        takes = [value for value in output.values() if value in bill]
        self.require(len(set(takes)) == len(takes), f"two calls share a take in {output}")
        self.require(not request.stale.intersection(takes), f"a take that was to be replaced is in {output}")
        for label, answer in output.items():
            if label.startswith("ask"):
                self.require(answer in request.answers, f"{label} took {answer}, which was for another job")
                unseen = {key: output[key] for key, seen in self.shown[answer].items() if output.get(key, seen) != seen}
                self.require(not unseen, f"{answer} to {label} was for {self.shown[answer]}, and approved {unseen}")


def _label(payment):
    return payment.prompt.partition(" ")[0]


def _count(program, label):
    return sum(node.kind == "twin" for node in program.nodes().values()) if label == "twin" else 1


def _is_constant_around(program, label):
    nodes = program.nodes()
    around = [node for node in nodes.values() if node.kind == "meta" and label in (n.label for _, n in walk([node]))]
    return all(node.uses in (None, "input") for node in around)


def _mismatches(block, text, output, request, bill):
    for node in block:
        used = text if node.uses == "input" else output.get(node.uses, "")
        for inner in node.blocks:
            yield from _mismatches(inner, used if node.kind == "meta" else text, output, request, bill)
        for row in request.rows if node.kind == "rows" else [""] * (not node.blocks):
            value = output.get(f"{node.label}:{row}" if row else node.label)
            if node.kind == "compute":
                is_right = value == f"of({used})"
            elif value in bill and node.kind != "slip":
                is_right = (bill[value].session, bill[value].prompt) == (request.session, prompt_of(node, used, row))
            else:
                is_right = value is not None
            if not is_right:
                yield f"{node.label} is {bill.get(value, value)}"
