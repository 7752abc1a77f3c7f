package fault

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/decree/decree/internal/pace"
	"github.com/decree/decree/jepsen-like/internal/testbed"
)

const (
	// A fault lasts from less than an election to more than recovery's grace.
	leastLength = 200 * time.Millisecond
	mostLength  = 2 * time.Second
	// maxMisses is how often a family that has hit nothing may prolong a run.
	maxMisses = 4
)

// Blow is one strike, with its times on the history's clock.
type Blow struct {
	Family string        `json:"family"`
	Name   string        `json:"name"`
	Began  time.Duration `json:"began"`
	Ended  time.Duration `json:"ended"`
	Effect
}

// Schedule says what strikes a cluster, and when.
type Schedule struct {
	Faults []Fault
	// Seed fixes each lane's order of faults, their lengths and the rests between them.
	Seed uint64
	// Zero is the start of the history's clock.
	Zero time.Time
	// Duration is exceeded only to finish a strike, or to give each family its turn.
	Duration time.Duration
	// Rest is the mean time between two faults of a lane.
	Rest time.Duration
}

// Run strikes until the time is up, and leaves the cluster unharmed.
func (s Schedule) Run(ctx context.Context, bed *testbed.Bed) ([]Blow, error) {
	lanes := map[Lane][]Fault{}
	for _, f := range s.Faults {
		lanes[f.Lane] = append(lanes[f.Lane], f)
	}
	var mu sync.Mutex
	var blows []Blow
	var stage sync.RWMutex
	running, ctx := errgroup.WithContext(ctx)
	running.Go(func() error { pace.Pause(ctx, s.Duration-time.Since(s.Zero)); return nil })
	for i, lane := range slices.Sorted(maps.Keys(lanes)) {
		running.Go(func() error {
			own, err := s.runLane(ctx, bed, &stage, newDeck(lanes[lane], rand.New(rand.NewPCG(s.Seed, uint64(i)))))
			mu.Lock()
			defer mu.Unlock()
			blows = append(blows, own...)
			return err
		})
	}
	err := running.Wait()
	slices.SortFunc(blows, func(a, b Blow) int { return cmp.Compare(a.Began, b.Began) })
	return blows, err
}

func (s Schedule) runLane(ctx context.Context, bed *testbed.Bed, stage *sync.RWMutex, deck *deck) (blows []Blow, _ error) {
	for {
		rest := between(deck.random, s.Rest/2, s.Rest*3/2)
		if time.Since(s.Zero)+rest > s.Duration && !deck.keepUnhit(blows) {
			return blows, nil
		}
		if pace.Pause(ctx, rest); ctx.Err() != nil {
			return blows, nil
		}
		f := deck.draw()
		turn := stage.RLocker()
		if f.alone() {
			turn = stage
		}
		turn.Lock()
		// A generator of its own keeps what a strike draws from shifting the schedule.
		scene := &Scene{Bed: bed, Random: rand.New(rand.NewPCG(deck.random.Uint64(), 0)),
			Length: between(deck.random, leastLength, mostLength), began: time.Now()}
		effect, err := f.Strike(ctx, scene)
		turn.Unlock()
		blows = append(blows, Blow{f.Family, f.Name, scene.began.Sub(s.Zero), time.Since(s.Zero), effect})
		if err != nil {
			return blows, fmt.Errorf("%s: %w", f.Name, err)
		}
	}
}

// deck deals each family in turn, and each of a family's faults in turn, so
// that a short run sees as many kinds as it can.
type deck struct {
	random   *rand.Rand
	families [][]Fault // the next to be dealt comes first, in both dimensions
}

func newDeck(faults []Fault, random *rand.Rand) *deck {
	d := &deck{random: random}
	for _, i := range random.Perm(len(faults)) {
		f := faults[i]
		if at := slices.IndexFunc(d.families, func(family []Fault) bool { return family[0].Family == f.Family }); at >= 0 {
			d.families[at] = append(d.families[at], f)
		} else {
			d.families = append(d.families, []Fault{f})
		}
	}
	// A large family gets a second turn in each round.
	for _, family := range d.families {
		if half := len(family) / 2; half >= 2 {
			at := slices.IndexFunc(d.families, func(other []Fault) bool { return other[0].Name == family[0].Name })
			d.families[at], d.families = family[:half], append(d.families, family[half:])
		}
	}
	return d
}

func (d *deck) draw() Fault {
	family := d.families[0]
	d.families = append(d.families[1:], slices.Concat(family[1:], family[:1]))
	return family[0]
}

// keepUnhit drops the families that have had their chance, and reports whether any is left.
func (d *deck) keepUnhit(blows []Blow) bool {
	d.families = slices.DeleteFunc(d.families, func(family []Fault) bool {
		own := slices.DeleteFunc(slices.Clone(blows), func(b Blow) bool { return b.Family != family[0].Family })
		return len(own) >= maxMisses || slices.ContainsFunc(own, func(b Blow) bool { return b.Hit })
	})
	return len(d.families) > 0
}

func between(random *rand.Rand, least, most time.Duration) time.Duration {
	return least + time.Duration(random.Int64N(int64(most-least)+1))
}
