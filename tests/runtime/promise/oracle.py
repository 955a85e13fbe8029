"""The promise, as checks on the provider's bill and on finished jobs.

It knows what was asked for and what the provider did. It knows nothing of keys, records or replay.
"""

import asyncio
import math
import re
from collections import defaultdict
from dataclasses import dataclass, field

from tests.runtime.promise.programs import FAKE, RACERS, SECOND, checksum, edition_of, prompt_of, walk

_EDITION = re.compile(r"~\d+")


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
    is_resume: bool = False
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
        self._last_tries = {}
        self._tokens = set()
        self._pins = {}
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
            if job in (payment.job, payment.fetched_by) and payment.state == "delivered":
                self._pruned.add(payment)
                if payment in self._granted:  # the take that it replaced is not served again
                    self.grants.append(Grant(session, {payment.label}, 1))

    def _of(self, session):
        return [payment for work, payments in self._payments.items() if work[0] == session for payment in payments]

    # What the provider does

    def tried(self, payment):
        """A repeat that was asked for writes off the lost call, even if the provider turns it away for free."""
        work = self._work_of(payment)
        self._released |= self.jobs[payment.job].may_repeat.intersection(self._payments[work])
        version = payment.process.program.version
        self.require(version >= self.jobs[payment.job].version, f"version {version} has taken over a newer one's job")
        self.require(payment.label != "misfit", "a call left without its required media")
        self.require(payment.token not in self._tokens, f"{payment.take} has the token of a call that was billed")
        last = self._last_tries.get((payment.job, work))
        if last and last.model == payment.model and payment.label.startswith(("step", "planned", "last")):
            is_same_process = last.process is payment.process
            self.require(last.fault != "throttled" or not is_same_process, "an adapter's own refused POST was retried")
            is_same_call = last.fault == "busy" and is_same_process
            self.require(not is_same_call or last.token == payment.token, "a retry has a new token")
        self._last_tries[payment.job, work] = payment

    def _work_of(self, payment):
        """Two payments for the same work are a repeat. A model that is named or pinned is part of the work."""
        if payment.label == "slip":  # its prompt is never the same
            return payment.session, self.jobs[payment.job].name, payment.process.program.pin
        node = payment.process.program.node(payment.label)
        is_named = node is not None and node.style == "named"
        pin = self._pins.setdefault((payment.job, payment.prompt), payment.process.program.pin)  # as the job began it
        return payment.session, payment.prompt, is_named or pin

    def paid(self, payment):
        request, work = self.jobs[payment.job], self._work_of(payment)
        self._check_repeat(payment, [each for each in self._payments[work] if self._still_counts(each)])
        self._payments[work].append(payment)
        self._tokens.add(payment.token)
        self._check_budget(payment, request)
        request.account.append(payment)
        self.require(request.may_pay, f"{payment.take} follows an uncertain call, and nobody has resumed the job")
        self._check_seeds(payment)

    def _check_budget(self, payment, request):
        """A model that has cost more than its price is expected to do so again."""
        now = asyncio.get_running_loop().time()
        known = [each for each in request.account if each.ended_at is not None and each.ended_at < now - 0.01]
        spent = sum(each.cost if each in known else min(each.cost, each.price) for each in request.account)
        spent -= sum(each.price - 1 for each in request.account if each.fault == "failed" and each.state == "lost")
        factor = max([1, *(each.cost / each.price for each in known if each.model == payment.model)])
        expected = spent + payment.price * factor
        self.require(expected <= request.budget, f"{payment.take} passes a budget of {request.budget}")

    def _still_counts(self, payment):
        is_written_off = payment.state == "lost" and (
            payment in self._released or self.programs[0].uncertain_calls == "repeat"
        )
        return not (payment.state == "failed" or is_written_off or payment in self._pruned)

    def _check_repeat(self, payment, earlier):
        label = payment.label
        calls_in_one_job = max(_count(program, label) for program in self.programs)
        is_new = sum(each not in self._granted for each in earlier) < calls_in_one_job
        if is_new and calls_in_one_job == 1:
            return
        if label == "slip" and len(self.programs) > 1:
            return  # with new code, a new prompt is new work
        known = self.jobs[payment.job].paid_before
        # One of several equal calls may be new work or a new take. It counts as a new take if its job asked for one.
        grants = [grant for grant in self.grants if not is_new or (earlier and grant.job == payment.job)]
        for grant in sorted(grants, key=lambda grant: grant.job != payment.job):
            is_open = grant.covers(payment.session, label) and not self._has_lapsed(grant, payment.job)
            # A take that happened to be the first also answers its job's grant, as far as later jobs are concerned.
            made = calls_in_one_job == 1 and sum(each in known and each.job == grant.job for each in earlier)
            uses = max(made, sum(self._granted.get(each) is grant for each in earlier))
            if is_open and uses < min(grant.times, calls_in_one_job):
                self._granted[payment] = grant
                return
        paid = ", ".join(f"{each.take} ({each.state})" for each in earlier)
        self.require(is_new, f"{payment.take} pays again for {payment.prompt!r}, unasked, after {paid}")

    def _has_lapsed(self, grant, job):
        """An older job that was overtaken may still make the take that the grant's job had come to replace."""
        order = list(self.jobs)
        return grant.job and self.jobs[grant.job].is_done and order.index(job) >= order.index(grant.job)

    def _check_seeds(self, payment):
        """A new seed makes a new prompt, and so would hide a second payment."""
        request = self.jobs[payment.job]
        for label, drawn_with, seed in re.findall(r"(draw\d+)\.([\d.]+)=(\d+)", payment.prompt):
            if all(seed not in seeds for seeds in self._seeds.values()):
                seeds = self._seeds[request.name, label, drawn_with]
                seeds.add(seed)
                allowed = 1 + self._redraws[request.session, label] + self._redraws[request.session, None]
                if len({(node.wording, node.uses) for node in self._versions_of(label)} | {(0, None)}) > 1:
                    allowed += len(self.programs) - 1  # a deploy may change it, and another change it back
                is_root = any(label in program.nodes() for program in self.programs)
                # A nested meta with another input is another request, with draws of its own.
                has_one_input = is_root or all(_is_constant_around(program, label) for program in self.programs)
                self.require(
                    len(seeds) <= allowed or not has_one_input, f"{payment.take} pays on a new {label}, unasked"
                )

    def _versions_of(self, label):
        return [program.node(label) for program in self.programs]

    def cut_off(self, payment):
        self.require(payment.is_queued or payment in self._cancelled, f"{payment.take} was cut off, with no cancel")

    # What jobs return

    def check_output(self, job, output, bill, programs):
        """It must be what one of the programs makes from takes that this session paid for."""
        request = self.jobs[job]
        is_continued = request.is_resume or len(programs) > 1
        faults = [list(_mismatches(program.body, "", output, request, bill, is_continued)) for program in programs]
        labels = [{node.label for node in program.nodes().values() if not node.blocks} for program in programs]
        for found, expected in zip(faults, labels, strict=True):
            found += [f"{label} is of other code" for label in {key.partition(":")[0] for key in output} - expected]
        # After two deploys, a job may hold a nested meta that ended under the first code and one that ran the last.
        may_mix = len(programs) > 2 and any(node.kind == "meta" for node in programs[0].nodes().values())
        self.require(may_mix or not all(faults), f"the output {output} is stale: {faults}")
        self.check_models(job, output, bill, programs)
        for label, reader in output.items():
            is_own = not label.startswith("read") or reader == job or request.is_resume
            self.require(is_own, f"{label} was computed by an earlier job, and a resubmit has kept it")
        takes = [value for value in output.values() if value in bill]
        self.require(len(set(takes)) == len(takes), f"two calls share a take in {output}")
        self.require(not request.stale.intersection(takes), f"a take that was to be replaced is in {output}")
        for label, answer in output.items():
            if label.startswith("ask"):
                self.require(answer in request.answers, f"{label} took {answer}, which was for another job")
                unseen = {key: output[key] for key, seen in self.shown[answer].items() if output.get(key, seen) != seen}
                self.require(not unseen, f"{answer} to {label} was for {self.shown[answer]}, and approved {unseen}")

    def check_models(self, job, output, bill, programs):
        """A resume and an explicit key keep what they have, whatever is pinned now. Nothing keeps a missing fake."""
        request, models = self.jobs[job], {bill[value].model for value in output.values() if value in bill}
        has_fake = any(FAKE in program.models for program in programs)
        self.require(has_fake or FAKE not in models, f"a fake's take is in {output}, and no runtime has that fake")
        is_pinned = all(program.pin for program in programs) and not request.is_resume and request.key is None
        self.require(not is_pinned or models <= {SECOND}, f"{output} was made by {models}, against the pin")

    def check_quote(self, quote, job, cost, was_done):
        """`job` was submitted straight after the quote. It met no fault and had no budget."""
        code = job.error and job.error.code
        self.require(not was_done or quote.total == 0, f"a finished job was returned, and the quote was {quote}")
        self.require(self.jobs[job.id].may_pay or not quote.runnable, f"an uncertain call stands, against {quote}")
        if not quote.runnable:
            self.require(code and cost <= quote.known, f"the job paid {cost} and is {job.status}, against {quote}")
        elif quote.total is not None and code != "CHECKPOINT_MODEL_MISSING":
            self.require((code, cost) == (None, quote.total), f"the job paid {cost} with error {code}, against {quote}")

    def check_ledger(self, charged, bill, is_exact):
        """What a call cost stays in the ledger. A reserve that is left over or was raised can add to it."""
        billed = sum(payment.cost for payment in bill.values())
        self.require(charged == billed if is_exact else charged >= billed, f"{billed} was billed, and {charged} booked")


def _count(program, label):
    """How many calls for this label one job can make, each with a take of its own."""
    if label == "twin":
        return sum(node.kind == "twin" for node in program.nodes().values())
    return 2 if (node := program.node(label)) and node.style == "by hand" else 1


def _is_constant_around(program, label):
    nodes = program.nodes()
    around = [node for node in nodes.values() if node.kind == "meta" and label in (n.label for _, n in walk([node]))]
    return all(node.uses in (None, "input") and not node.wording for node in around)


def _mismatches(block, text, output, request, bill, is_continued):
    """A job that continues under new code keeps its computes, though they read the edition of the old."""
    for node in block:
        used = text if node.uses == "input" else output.get(node.uses, "")
        for inner in node.blocks:
            inner_text = used + edition_of(node) if node.kind == "meta" else text
            yield from _mismatches(inner, inner_text, output, request, bill, is_continued)
        for row in {"rows": request.rows, "race": RACERS}.get(node.kind, [""] * (not node.blocks)):
            value = output.get(f"{node.label}:{row}" if row else node.label)
            if node.kind == "compute":
                is_same_input = _EDITION.sub("", str(value)) == _EDITION.sub("", f"of({used})")
                is_right = value == f"of({used})" or (is_continued and is_same_input)
            elif node.kind == "draw":
                is_right = str(value).startswith(f"{node.label}.{node.wording}.{checksum(used)}=")
            elif node.kind == "slip":
                is_right = value in bill
            elif value in bill:
                is_right = (bill[value].session, bill[value].prompt) == (request.session, prompt_of(node, used, row))
                is_right &= node.style != "named" or bill[value].model == SECOND
            else:
                is_right = value is not None
            if not is_right:
                yield f"{node.label} is {bill.get(value, value)}"
