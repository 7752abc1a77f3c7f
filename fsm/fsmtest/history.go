package fsmtest

import (
	"flag"
	"fmt"
	"hash"
	"hash/crc32"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/decree/decree/fsm"
	"github.com/decree/decree/internal/wire"
)

var (
	told = flag.Int("history", -1, "print the history with this seed, to compare it between two builds")
	// It is not -rewrite, so that no checksum changes along with a scenario.
	repin = flag.Bool("repin", false, "replace the histories' checksums, after a change of their writer or of an unreleased level")
)

// Writer makes up one log. Its first command is the bootstrap.
type Writer interface {
	Next() *wire.Command
	// Read asks the machine what a node might, after each command.
	Read() []any
}

// Histories pins what a machine does with many random logs. Replicas of different builds apply
// one log, so within a feature level no result, snapshot or reading may ever change.
type Histories[M fsm.Machine] struct {
	// File has a checksum for each seed, from 0 on.
	File         string
	Seeds, Steps int
	// Twins is how many of the seeds run in a Twin, which is slow.
	Twins int
	New   func() M
	Start func(seed int, random Random, machine M) Writer
	// Whole are the messages of which the snapshots must set every field, but for those in Unset.
	Whole []proto.Message
	Unset []protoreflect.Name
}

// Random has the choices of one log.
type Random struct{ *rand.Rand }

// OneIn is true once in n calls.
func (r Random) OneIn(n int) bool { return r.IntN(n) == 0 }

// Pick returns one of the choices.
func Pick[T any](r Random, choices ...T) T { return choices[r.IntN(len(choices))] }

// Check plays the logs.
func (h Histories[M]) Check(t *testing.T) {
	t.Helper()
	stored, err := os.ReadFile(h.File)
	want := strings.Fields(string(stored))
	if len(want) != h.Seeds && !*repin {
		t.Fatalf("%s has %d checksums, want %d: %v", h.File, len(want), h.Seeds, err)
	}
	set, sums := map[protoreflect.FieldDescriptor]bool{}, make([]string, h.Seeds)
	for seed := range sums {
		if sums[seed] = h.play(t, seed, set); !*repin && sums[seed] != want[seed] {
			t.Fatalf("a log gives other results than it did, so replicas of two builds would differ; compare go test -history %d in both", seed)
		}
	}
	for _, message := range h.Whole {
		fields := message.ProtoReflect().Descriptor().Fields()
		for i := range fields.Len() {
			if field := fields.Get(i); !set[field] && !slices.Contains(h.Unset, field.Name()) {
				t.Errorf("no snapshot has %s, so nothing shows that it is restored", field.FullName())
			}
		}
	}
	if *repin {
		var lines strings.Builder
		for line := range slices.Chunk(sums, 10) {
			lines.WriteString(strings.Join(line, " ") + "\n")
		}
		if err := os.WriteFile(h.File, []byte(lines.String()), 0o600); err != nil {
			t.Fatal(err)
		}
	}
}

func (h Histories[M]) play(t *testing.T, seed int, set map[protoreflect.FieldDescriptor]bool) (checksum string) {
	t.Helper()
	const stepsPerSnapshot = 5
	twin, sum := &Twin[M]{h.New(), seed >= h.Twins, t, h.New}, transcript{crc32.NewIEEE(), seed == *told}
	writer := h.Start(seed, Random{rand.New(rand.NewPCG(uint64(seed), 0))}, twin.Machine)
	for step := range h.Steps {
		command := writer.Next()
		sum.note(command, twin.Apply(command))
		sum.note(writer.Read()...)
		if step%stepsPerSnapshot != 0 {
			continue
		}
		for chunk := range twin.Machine.Snapshot() {
			if sum.note(chunk); !twin.Alone && h.Whole != nil {
				noteFields(chunk.ProtoReflect(), set)
			}
		}
	}
	return fmt.Sprintf("%08x", sum.Sum32())
}

type transcript struct {
	hash.Hash32
	print bool
}

func (t transcript) note(values ...any) {
	for _, value := range values {
		var data []byte
		if message, ok := value.(proto.Message); ok {
			data, _ = proto.MarshalOptions{Deterministic: true}.Marshal(message) // a Twin reports what does not encode
		} else {
			data = fmt.Append(nil, value)
		}
		_, _ = t.Write(append(data, '\n')) // a hash takes everything
		if t.print {
			fmt.Println(value)
		}
	}
}

func noteFields(message protoreflect.Message, set map[protoreflect.FieldDescriptor]bool) {
	for field, value := range message.Range {
		switch set[field] = true; {
		case field.Message() == nil || field.IsMap():
		case field.IsList():
			for i := range value.List().Len() {
				noteFields(value.List().Get(i).Message(), set)
			}
		default:
			noteFields(value.Message(), set)
		}
	}
}
