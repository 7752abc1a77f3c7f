package sim

import (
	"strconv"
	"strings"

	"github.com/decree/decree/api"
)

func get(key string) *api.Operation {
	return &api.Operation{Kind: &api.Operation_Get{Get: &api.Get{Key: key}}}
}

func scan(prefix string) *api.Operation {
	return &api.Operation{Kind: &api.Operation_Scan{Scan: &api.Scan{Prefix: prefix}}}
}

// put stores numbers, with spaces between them.
func put(key string, numbers ...int64) *api.Operation {
	words := make([]string, len(numbers))
	for i, number := range numbers {
		words[i] = strconv.FormatInt(number, 10)
	}
	return &api.Operation{Kind: &api.Operation_Put{Put: &api.Put{Key: key, Content: &api.Put_Value{Value: strings.Join(words, " ")}}}}
}

func remove(key string) *api.Operation {
	return &api.Operation{Kind: &api.Operation_Delete{Delete: &api.Delete{Key: key}}}
}

// add is refused if it would take the key below 0.
func add(key string, delta int64) *api.Operation {
	return &api.Operation{Kind: &api.Operation_Add{Add: &api.Add{Key: key, Delta: delta, Min: new(int64(0))}}}
}

func check(test *api.Check) *api.Operation {
	return &api.Operation{Kind: &api.Operation_Check{Check: test}}
}

func unchanged(read *api.Read) *api.Operation {
	return check(&api.Check{Key: read.GetKey(), Test: &api.Check_Version{Version: read.GetVersion()}})
}

// numbersAt returns what put stored under a key, or nothing if the reads lack it.
func numbersAt(reads []*api.Read, key string) (numbers []int64) {
	for _, read := range reads {
		if read.GetKey() != key {
			continue
		}
		for word := range strings.FieldsSeq(read.GetValue()) {
			number, err := strconv.ParseInt(word, 10, 64)
			if err != nil {
				panic("a read returned what no client wrote: " + read.String())
			}
			numbers = append(numbers, number)
		}
		break
	}
	return numbers
}

// numberAt takes a missing key for 0.
func numberAt(reads []*api.Read, key string) int64 { return append(numbersAt(reads, key), 0)[0] }

func numberedKeys(prefix string, count int) []string {
	keys := make([]string, count)
	for i := range keys {
		keys[i] = prefix + strconv.Itoa(i)
	}
	return keys
}
