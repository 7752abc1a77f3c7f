package fault

import (
	"math/rand/v2"
	"slices"
	"testing"
)

func TestSeedFixesAnOrderThatReachesEveryFault(t *testing.T) {
	seed := rand.Uint64()
	t.Log("seed", seed)
	deal := func() (names []string) {
		d := newDeck(BuiltIn(), rand.New(rand.NewPCG(seed, 0)))
		for range 3 * len(BuiltIn()) {
			names = append(names, d.draw().Name)
		}
		return names
	}
	dealt := deal()
	if again := deal(); !slices.Equal(dealt, again) {
		t.Errorf("one seed dealt %v, and then %v", dealt, again)
	}
	for _, f := range BuiltIn() {
		if !slices.Contains(dealt, f.Name) {
			t.Errorf("%s is not in %v", f.Name, dealt)
		}
	}
}

func TestFamilyThatKeepsMissingDoesNotProlongARunForEver(t *testing.T) {
	d := newDeck([]Fault{{Family: "a", Name: "a"}, {Family: "b", Name: "b"}}, rand.New(rand.NewPCG(1, 0)))
	blows := []Blow{{Family: "a", Effect: Effect{Hit: true}}}
	for d.keepUnhit(blows) && len(blows) <= 2*maxMisses {
		blows = append(blows, Blow{Family: d.draw().Family})
	}
	if want := slices.Repeat([]Blow{{Family: "b"}}, maxMisses); !slices.Equal(blows[1:], want) {
		t.Errorf("got %v, want %v", blows[1:], want)
	}
}
