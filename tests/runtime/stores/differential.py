"""Random batches for a store and for the one in memory, which must agree on every result and every read."""

import inspect
import random

from orchestral_core import OrchestralError
from orchestral_core.memory import InMemoryJobStore
from orchestral_core.record import (
    Admit,
    Call,
    Emit,
    Entry,
    Intent,
    Join,
    Lease,
    Move,
    Poke,
    Progress,
    Question,
    Release,
    Replace,
    Reply,
    Retire,
    Row,
    RowFilter,
    Settle,
)

FAMILIES = ["a" * 64, "b" * 64, "c" * 64]
KEYS = [family + suffix for family in FAMILIES for suffix in ("", "@1", "@é")]
MEDIA = [f"sha256-{digit * 64}" for digit in "123"]
TEXTS = [None, "{}", '"\\u0000"', "nul \0 \\0 \1 é 🦊 '%s'", *(f'"{id}"' for id in MEDIA)]
SESSIONS = [None, "", "ada", "a\0b"]
STATES = ["open", "proposed", "answered", "withdrawn"]


class Comparison:
    def __init__(self, stores, seed):
        self.model = InMemoryJobStore()
        self.stores = stores
        self.random = random.Random(seed)
        self.pick = self.random.choice
        self.rows = []
        self.leases = []
        self.count = 0

    async def agree(self, ask, shape=lambda result: result):
        async def outcome(store):
            try:
                return shape(await ask(store))
            except OrchestralError as error:
                return error.code

        expected = await outcome(self.model)
        actual = await outcome(self.pick(self.stores))
        assert actual == expected, f"{inspect.getclosurevars(ask).nonlocals} gave {actual}, not {expected}"
        return expected

    def job_id(self):
        return self.pick(self.rows[-8:]).id if self.rows and self.random.random() < 0.95 else "missing"

    def root_id(self):
        return self.pick(self.rows[-8:]).root_id if self.rows else "missing"

    def admit(self):
        pick = self.pick
        self.count += 1
        id = f"{pick('aZé')}{self.count}"
        parent = pick([None, pick(self.rows[-8:])]) if self.rows else None
        row = Row(
            id, parent.root_id if parent else id, parent and parent.id, pick("pq"), pick(KEYS),
            pick(["queued", "queued", "running", "done", "error"]), pick(TEXTS[1:]), pick(TEXTS), pick(SESSIONS),
            pick(["pattern", "agent"]), pick(range(5)), pick(range(5)), notes_json=pick(TEXTS),
        )  # fmt: skip
        self.rows.append(row)
        if parent is None:
            self.leases.append(Lease(id, 1))
        reuse, join, claim = (pick([True, False, False]) for _ in range(3))
        return Admit(row, reuse, join, row.key[:64], claim, None if parent else pick([*[None] * 4, self.root_id()]))

    def call(self):
        pick, n = self.pick, self.pick(range(12))
        return Call(
            f"call-{n}", f"account-{n % 3}", self.root_id(), self.job_id(), KEYS[n % 4], "p", "s", pick([None, "m"]),
            pick(["open", "billed", "uncertain"]), 1, pick([None, 0.1 + 0.2]), pick([None, 0.0, 1e-7]),
            pick([None, 2**53]), pick(SESSIONS), pick(TEXTS), pick(TEXTS), pick(TEXTS),
        )  # fmt: skip

    async def write(self):
        pick = self.pick
        old_row = await self.model.row(self.job_id())
        old_call = pick([self.call(), *await self.model.calls()])
        emit = Emit(self.job_id(), "job:progress", 7, pick(TEXTS))
        question = Question(pick("xy"), self.root_id(), pick(STATES), pick(TEXTS[1:]), pick(TEXTS), pick(TEXTS))
        choices = [
            Move(self.job_id(), pick(["running", "running", "done", "cancelled"]), 9, *(pick(TEXTS) for _ in range(4))),
            emit,
            Retire(pick(KEYS)),
            Intent(self.call()),
            Settle(old_call, old_call._replace(status="billed", cost=0.5)),
            Reply(question, pick([None, None, *STATES]), pick([None, emit])),
            Poke(self.root_id()),
            Progress(self.root_id()),
            Release(self.root_id(), pick([None, 0, 0, 1]), pick([None, 10, 20])),
            Entry(self.job_id(), pick("cd\0"), pick(TEXTS[1:])),
            self.call(),
            Join(self.job_id(), self.job_id()),
        ]
        if old_row:
            status = pick([old_row.status, "stale"])
            choices.append(Replace(old_row, old_row._replace(status=status, output_json=pick(TEXTS))))
        return self.admit() if self.random.random() < 0.2 else pick(choices)

    def row_filter(self):
        pick = self.pick
        options = {
            "ids": [self.job_id() for _ in range(pick(range(4)))],
            "key": pick(KEYS),
            "family": pick(FAMILIES),
            "oldest_first": True,
            "root_id": self.root_id(),
            "parent_id": self.job_id(),
            "roots_only": True,
            "statuses": pick([[], ["queued", "running"], ["running"], ["done", "queued"]]),
            "pattern_id": "p",
            "session_id": pick(SESSIONS),
            "created_since": 2,
            "updated_before": 4,
            "after": (pick(range(5)), self.job_id()),
            "limit": pick(range(4)),
        }
        return RowFilter(**dict(self.random.sample(sorted(options.items()), pick(range(4)))))

    async def step(self):
        pick, agree = self.pick, self.agree
        batch = [await self.write() for _ in range(pick(range(6)))]
        lease = pick([None, None, None, *self.leases[-1:]])
        await agree(lambda store: store.apply(batch, lease, False))
        id, root_id, token, now = self.job_id(), self.root_id(), pick([None, None, 2, 2**55]), pick([0, 10, 30])
        if self.random.random() < 0.3 and (claimed := await agree(lambda store: store.claim(root_id, token))):
            self.leases.append(claimed)
        where, ids, after = self.row_filter(), [id, root_id, self.job_id()], pick(range(3))
        wanted = pick([{}, {"id": "call-1"}, {"account": "account-1"}, {"key": KEYS[1], "account": "account-2"}])
        wanted |= {"unsettled": pick([True, False])}
        await agree(lambda store: store.rows(where))
        await agree(lambda store: store.row(id))
        await agree(lambda store: store.entries(id), sorted)
        await agree(lambda store: store.calls(**wanted))
        await agree(lambda store: store.questions(root_id))
        await agree(lambda store: store.events(id, after, 2))
        await agree(lambda store: store.joins(ids), sorted)
        await agree(lambda store: store.pulses(ids))
        await agree(lambda store: store.orphans(now), sorted)
        await agree(lambda store: store.next_wake())
        await agree(lambda store: store.working_since())
        await self.handles()
        if self.random.random() < 0.1:
            roots = [row.id for row in await self.model.rows(RowFilter(roots_only=True, limit=pick(range(1, 4))))]
            await agree(lambda store: store.erase(roots))
        await agree(lambda store: store.named_media(MEDIA))
        await agree(lambda store: store.released_media(), sorted)

    async def handles(self):
        pick = self.pick
        context = pick(["one", "t\0o"])
        asset = {
            "assetId": f"asset-{pick(range(40))}",
            "modality": pick(["image", "video"]),
            "origin": pick(["upload", "step"]),
            "handle": pick([None, None, None, "logo", f"image_{pick(range(1, 15))}"]),
            "referenceable": pick([True, True, False]),
        }
        await self.agree(lambda store: store.assets.record(context, asset))
        await self.agree(lambda store: store.assets.list_context(context, include_non_referenceable=True))


async def assert_same_as_memory(stores, seed, steps):
    """`stores` share one database. Each request goes to one of them."""
    comparison = Comparison(stores, seed)
    for _ in range(steps):
        await comparison.step()
    await comparison.agree(lambda store: store.rows(RowFilter()))
    assert await comparison.agree(lambda store: store.calls())
