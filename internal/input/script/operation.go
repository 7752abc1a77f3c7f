package script

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/decree/decree/api"
	"github.com/decree/decree/client"
)

// Syntax describes the operations, for help texts.
const Syntax = `  get KEY
  scan PREFIX [after KEY] [limit N]
  put KEY VALUE
  delete KEY
  add KEY N [min N] [max N]         an int64; a missing key counts as 0
  check KEY exists | missing
  check KEY = VALUE | != VALUE      compares text
  check KEY >= N | <= N | > N | < N
  check KEY version V               V comes from a read, with --json
  check PREFIX scan-version V
  emit AGGREGATETYPE AGGREGATEID TYPE PAYLOAD [id ID]
  sql NAME [rows N] STATEMENT       in the database of --db NAME=URL; it must affect N rows`

func operation(verb string, args []string) (client.Op, error) {
	switch strings.ToLower(verb) {
	case "get":
		if len(args) != 1 {
			return client.Op{}, usage("get KEY", args, 1)
		}
		return client.Get(args[0]), nil
	case "delete":
		if len(args) != 1 {
			return client.Op{}, usage("delete KEY", args, 1)
		}
		return client.Delete(args[0]), nil
	case "put":
		if len(args) != 2 {
			return client.Op{}, usage("put KEY VALUE", args, 2)
		}
		return client.Put(args[0], args[1]), nil
	case "add":
		return add(args)
	case "emit":
		return emit(args)
	case "scan":
		return scan(args)
	case "check":
		return check(args)
	default:
		return client.Op{}, fmt.Errorf("unknown operation %.40q; use get, scan, check, put, delete, add, emit or sql", verb)
	}
}

func usage(form string, args []string, most int) error {
	if len(args) > most {
		return fmt.Errorf("expected %s, but there are more words; put quotes around a key or value that has spaces", form)
	}
	return fmt.Errorf("expected %s, with the whole operation in one argument or line", form)
}

func number(text string) (int64, error) {
	n, err := strconv.ParseInt(text, 10, 64)
	switch {
	case errors.Is(err, strconv.ErrRange):
		return 0, fmt.Errorf("%.40s overflows a 64-bit integer", text)
	case err != nil:
		return 0, fmt.Errorf("%.40q is not a whole number", text)
	}
	return n, nil
}

// options reads pairs such as "min 0".
func options(args []string, names ...string) (map[string]string, error) {
	values := map[string]string{}
	for pair := range slices.Chunk(args, 2) {
		name := strings.ToLower(pair[0])
		_, repeated := values[name]
		switch {
		case !slices.Contains(names, name):
			return nil, fmt.Errorf("expected %s, not %.40q", strings.Join(names, " or "), pair[0])
		case len(pair) == 1:
			return nil, fmt.Errorf("%s needs a value", name)
		case repeated:
			return nil, fmt.Errorf("%s is given twice", name)
		}
		values[name] = pair[1]
	}
	return values, nil
}

func add(args []string) (client.Op, error) {
	if len(args) < 2 {
		return client.Op{}, usage("add KEY N [min N] [max N]", args, 2)
	}
	delta, err := number(args[1])
	if err != nil {
		return client.Op{}, err
	}
	given, err := options(args[2:], "min", "max")
	if err != nil {
		return client.Op{}, err
	}
	var bounds []client.Bound
	for _, option := range []struct {
		name  string
		bound func(int64) client.Bound
	}{{"min", client.Min}, {"max", client.Max}} {
		if text, ok := given[option.name]; ok {
			n, err := number(text)
			if err != nil {
				return client.Op{}, err
			}
			bounds = append(bounds, option.bound(n))
		}
	}
	return client.Add(args[0], delta, bounds...), nil
}

func emit(args []string) (client.Op, error) {
	const form = "emit AGGREGATETYPE AGGREGATEID TYPE PAYLOAD [id ID]"
	if len(args) != 4 && (len(args) != 6 || !strings.EqualFold(args[4], "id")) {
		return client.Op{}, usage(form, args, 4)
	}
	event := &api.Event{Aggregatetype: args[0], Aggregateid: args[1], Type: args[2], Payload: args[3]}
	if len(args) == 6 {
		event.Id = args[5]
	}
	return client.Emit(event), nil
}

func scan(args []string) (client.Op, error) {
	if len(args) == 0 {
		return client.Op{}, errors.New(`expected scan PREFIX; for all keys, write scan ""`)
	}
	given, err := options(args[1:], "after", "limit")
	if err != nil {
		return client.Op{}, err
	}
	var limit int64
	if text, ok := given["limit"]; ok {
		if limit, err = number(text); err != nil || limit < 1 || limit > math.MaxUint32 {
			return client.Op{}, fmt.Errorf("the limit %.40q is not a whole number from 1 to %d", text, uint32(math.MaxUint32))
		}
	}
	return client.ScanPage(args[0], given["after"], uint32(limit)), nil
}

var (
	bareChecks = map[string]func(key string) client.Op{"exists": client.CheckExists, "missing": client.CheckMissing}
	textChecks = map[string]func(key, text string) client.Op{
		"=": client.CheckEquals, "==": client.CheckEquals, "!=": client.CheckDiffers,
		"version": client.CheckVersion, "scan-version": client.CheckScanVersion,
	}
	numberChecks = map[string]func(key string, n int64) client.Op{
		">=": client.CheckAtLeast, "<=": client.CheckAtMost, ">": client.CheckAbove, "<": client.CheckBelow,
	}
)

func check(args []string) (client.Op, error) {
	const tests = "exists, missing, =, !=, >=, <=, >, <, version or scan-version"
	if len(args) < 2 {
		return client.Op{}, errors.New("expected check KEY and a test, with spaces between: " + tests)
	}
	key, test := args[0], strings.ToLower(args[1])
	switch {
	case bareChecks[test] != nil:
		if len(args) != 2 {
			return client.Op{}, usage("check KEY "+test, args, 2)
		}
		return bareChecks[test](key), nil
	case textChecks[test] == nil && numberChecks[test] == nil:
		return client.Op{}, fmt.Errorf("unknown test %.40q; use %s", args[1], tests)
	case len(args) != 3:
		return client.Op{}, usage("check KEY "+test+" VALUE", args, 3)
	case textChecks[test] != nil:
		return textChecks[test](key, args[2]), nil
	}
	n, err := number(args[2])
	return numberChecks[test](key, n), err
}
