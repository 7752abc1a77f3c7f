package load

import (
	"context"
	"crypto/rand"
	"fmt"
	mathrand "math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"github.com/decree/decree/api"
	"github.com/decree/decree/client"
	"github.com/decree/decree/fsm"
	"github.com/decree/decree/fsm/layout"
)

// OpeningBalance is too much for any account to run dry.
const OpeningBalance = 1_000_000_000

// Amount is what one transfer moves.
func Amount(random *mathrand.Rand) int64 { return 1 + random.Int64N(100) }

// Bank is accounts on a cluster, under a prefix of their own. Account i lies on shard i modulo their number.
type Bank struct {
	Prefix string
	// Named gives each transfer an idempotency key, as the docs advise.
	Named    bool
	client   *client.Client
	names    atomic.Uint64
	accounts int
	tags     []string // for each shard, the prefix of its accounts
}

// NewBank finds out where keys lie, and writes nothing.
func NewBank(ctx context.Context, c *client.Client, accounts int) (*Bank, error) {
	b := &Bank{Prefix: "bench-" + strings.ToLower(rand.Text()[:6]) + "/", client: c, accounts: accounts}
	status, err := c.Status(ctx)
	if err != nil {
		return nil, err
	}
	found := map[string]bool{}
	shards := len(slices.DeleteFunc(status.GetGroups(), func(g *api.Group) bool { return !layout.IsShard(g.GetName()) }))
	for i := 0; len(b.tags) < min(accounts, shards) && i < fsm.Slots; i++ { // in a resize, a shard may have no slot
		tag := fmt.Sprintf("%s{%d}", b.Prefix, i)
		location, err := c.Locate(ctx, tag)
		if err != nil {
			return nil, err
		}
		if !found[location.GetShard()] {
			found[location.GetShard()], b.tags = true, append(b.tags, tag)
		}
	}
	return b, nil
}

// Through is the same accounts for another client. Only one of the two banks may be Named.
func (b *Bank) Through(c *client.Client) *Bank {
	return &Bank{Prefix: b.Prefix, client: c, accounts: b.accounts, tags: b.tags}
}

// Key is an account's.
func (b *Bank) Key(account int) string { return b.tags[account%len(b.tags)] + strconv.Itoa(account) }

// ForAll applies an operation to every account, many to a request.
func (b *Bank) ForAll(ctx context.Context, op func(key string) client.Op) error {
	const batch, parallel = 1000, 4
	requests, ctx := errgroup.WithContext(ctx)
	requests.SetLimit(parallel)
	for first := 0; first < b.accounts && ctx.Err() == nil; first += batch {
		requests.Go(func() error {
			var ops []client.Op
			for account := first; account < min(first+batch, b.accounts); account++ {
				ops = append(ops, op(b.Key(account)))
			}
			_, err := b.client.Do(ctx, ops...)
			return err
		})
	}
	return requests.Wait()
}

// Open gives every account its opening balance.
func (b *Bank) Open(ctx context.Context) error {
	return b.ForAll(ctx, func(key string) client.Op { return client.Put(key, strconv.Itoa(OpeningBalance)) })
}

// Pick returns distinct accounts, dealt over so many shards, as far as there are such.
func (b *Bank) Pick(random *mathrand.Rand, count, shards int) []string {
	keys, all := make([]string, count), len(b.tags)
	first, row := random.IntN(all), random.IntN(b.accounts)
	stride := 1
	if shards == 2 && all > 2 {
		stride += random.IntN(all - 1)
	}
	shards = min(shards, all)
	for i := range keys {
		shard := (first + i%shards*stride) % all
		held := (b.accounts - shard + all - 1) / all
		if i < shards && count == shards {
			row = random.IntN(held)
		}
		keys[i] = b.Key(shard + (row+i/shards)%held*all)
	}
	return keys
}

// Payment has the first account pay each of the others, if it has enough.
func Payment(keys []string, amount int64) []client.Op {
	ops := append(make([]client.Op, 0, len(keys)), client.Add(keys[0], -amount*int64(len(keys)-1), client.Min(0)))
	for _, key := range keys[1:] {
		ops = append(ops, client.Add(key, amount))
	}
	return ops
}

// Transfer is a Step: a payment between two accounts on different shards.
func (b *Bank) Transfer(ctx context.Context, random *mathrand.Rand) error {
	name := ""
	if b.Named {
		name = b.Prefix + strconv.FormatUint(b.names.Add(1), 36)
	}
	_, err := b.client.DoNamed(ctx, name, Payment(b.Pick(random, 2, 2), Amount(random))...)
	return err
}

// Audit fails unless the money adds up. Nothing may be under way.
func (b *Bank) Audit(ctx context.Context) error {
	var balances []string
	for page, err := range b.client.Scan(ctx, b.Prefix) {
		if err != nil {
			return err
		}
		for _, read := range page.Reads {
			balances = append(balances, read.Value)
		}
	}
	return AddsUp(balances, b.accounts)
}

// AddsUp fails unless the balances are those of a bank with so many accounts.
func AddsUp(balances []string, accounts int) error {
	var total int64
	for _, text := range balances {
		balance, err := strconv.ParseInt(text, 10, 64)
		if err != nil {
			return err
		}
		total += balance
	}
	if want := int64(accounts) * OpeningBalance; total != want || len(balances) != accounts {
		return fmt.Errorf("the money does not add up: %d in %d accounts, and it was %d in %d", total, len(balances), want, accounts)
	}
	return nil
}
