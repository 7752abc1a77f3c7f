package definition

import (
	"bytes"
	"fmt"
	"strings"
	"testing"

	"github.com/decree/decree/internal/callout"
	"github.com/decree/decree/internal/wire"
)

func parse(t *testing.T, text string) (*wire.SagaPlan, []byte, error) {
	t.Helper()
	caller, err := callout.New(callout.Config{Allow: []string{"shop"}, Calls: 1}, false)
	if err != nil {
		t.Fatal(err)
	}
	return Parse(text, caller.Check)
}

func TestABadDefinitionIsRefusedWithItsPlaceAndCause(t *testing.T) {
	const first = "steps:\n- {name: a, action: http://shop/a}\n- "
	for text, want := range map[string]string{
		"{\"steps\": [\n{\"name\": \"a\",\n\"acton\": 1}]}": `line 3, step 1 ("a"): unknown field "acton"; the fields are name, action,`,
		"stepz: []":                                  `line 1: unknown field "stepz"`,
		"steps: []":                                  `line 1: "steps" must be a list of at least one step`,
		"- name: a":                                  `line 1: expected an object with fields such as "steps"`,
		first + "b":                                  `line 3, step 2: expected an object`,
		first + "{sleep: 1s}":                        `line 3, step 2: it has no "name"`,
		first + "{name: a, sleep: 1s}":               `line 3, step 2 ("a"), name: step 1 has the same name`,
		first + "{name: b.c, sleep: 1s}":             `name: use up to 64 letters`,
		first + "{name: saga, sleep: 1s}":            `"saga" is kept for references`,
		first + "{name: b}":                          `it needs one of "action", "txn", "sleep" and "signal"`,
		first + "{name: b, sleep: 1s, signal: go}":   `"signal" does not go with "sleep"`,
		first + "{name: b, sleep: 1s, sleep: 2s}":    `"sleep" is given twice`,
		first + "{name: b, sleep: 30}":               `sleep: 30 is not a duration such as`,
		first + "{name: b, sleep: -1s}":              `sleep: -1s is not from 1ms to 8784h`,
		first + "{name: b, sleep: 1s, pivot: maybe}": `pivot: "maybe" is neither true nor false`,
		first + "{name: à b, signal: go}\n- {name: c, signal: go}":                                             `line 4, step 3 ("c"), signal: step 2 waits for the same signal`,
		first + "{name: b, action: http://bank/x}":                                                             `line 3, step 2 ("b"), action: the host bank:80 is not allowed`,
		first + "{name: b, action: shop/x}":                                                                    `"shop/x" is not an http or https URL`,
		first + "{name: b, action: 'http://${a.host}/x'}":                                                      `never picks its host`,
		first + "{name: b, action: 'http://shop${a.host}'}":                                                    `never picks its host`,
		first + "{name: b, action: 'http://shop/${c.id}'}\n- {name: c, signal: go}":                            `action: ${c.id}: it refers to step 3, which comes later`,
		first + "{name: b, action: http://shop, payload: {x: ['${z}']}}":                                       `payload: ${z}: it names no step's result`,
		first + "{name: b, action: http://shop, payload: '${a'}":                                               `a ${ is not closed`,
		first + "{name: b, action: http://shop, payload: '${saga}'}":                                           `only ${saga.name} and ${saga.id}`,
		first + "{name: b, action: http://shop, payload: {x: 1, x: 2}}":                                        `"x" is given twice`,
		first + "{name: b, action: http://shop, compensate: 'http://shop/${b.id}'}":                            `a step's own result can stand only in`,
		first + "{name: b, action: http://shop, compensate_payload: 1}":                                        `but no "compensate"`,
		first + "{name: b, action: http://shop, retry: {tries: 0}}":                                            `tries: 0 is not a whole number above 0`,
		first + "{name: b, action: http://shop, retry: {call_timeout: 1h}}":                                    `call_timeout: the limit is 5m0s`,
		first + "name: b\n  txn:\n  - get: {key: k}\n  - add: {key: k, by: 1}":                                 `line 6, step 2 ("b"), txn: operation 2: unknown field "by"`,
		first + "name: b\n  txn:\n  - get: {key: k}\n  - put: {value: v}":                                      `line 6, step 2 ("b"), txn: operation 2: the key is empty`,
		first + "{name: b, txn: [add k 1]}":                                                                    `operation 1: expected an object, such as`,
		first + "{name: b, sleep: 1s, pivot: true}\n- {name: c, sleep: 1s, pivot: true}":                       `step 2 is the pivot already`,
		first + "{name: b, sleep: 1s, pivot: true}\n- {name: c, action: http://shop, compensate: http://shop}": `compensate: it would never run`,
		first + "{name: b, sleep: 1s}\ncallback: http://bank":                                                  `line 4, callback: the host bank:80 is not allowed`,
		"steps:\n" + strings.Repeat("- {}\n", 65):                                                              `line 66: the saga has 65 steps; the limit is 64`,
		strings.Repeat("#", 256<<10+1):                                                                         `it has 262145 bytes; the limit is 256 KiB`,
	} {
		if _, _, err := parse(t, text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.200s\n got %v\nwant %s", text, err, want)
		}
	}
}

func TestTheDigestIsOfTheMeaning(t *testing.T) {
	digest := func(text string) []byte {
		_, digest, err := parse(t, text)
		if err != nil {
			t.Fatal(err)
		}
		return digest
	}
	json := digest(`{"steps": [{"name": "a", "action": "http://shop", "payload": {"n": 1, "s": "\u0026"}}]}`)
	// Sagas are stored with it, so it never changes.
	if got := fmt.Sprintf("%x", json); got != "3a346c134784236556afe24030b56bc8" {
		t.Errorf("the digest is %s", got)
	}
	const yaml = "steps:\r\n- payload: {s: '&', n: %d}\r\n  action: http://shop\r\n  name: a # first\r\n"
	if !bytes.Equal(json, digest(fmt.Sprintf(yaml, 1))) || bytes.Equal(json, digest(fmt.Sprintf(yaml, 2))) {
		t.Error("the digest goes by the layout, or misses the payload")
	}
}

func TestAResultStaysData(t *testing.T) {
	result := `{"id":9007199254740993,"up":"..","a@b.c":{"d":1},"list":[{"x":null}],"evil":"@other/../?op=cancel&x=\"}${saga.id}","big":"` + strings.Repeat("x", 60<<10) + `"}`
	for step, want := range map[string]string{
		`action: 'http://shop/${a.evil}?q=${a.evil}'`: `http://shop/@other%2F..%2F%3Fop=cancel&x=%22%7D$%7Bsaga.id%7D?q=%40other%2F..%2F%3Fop%3Dcancel%26x%3D%22%7D%24%7Bsaga.id%7D {}`,
		`action: 'http://shop/${a.up}/admin'`:         `${a.up}: ".." cannot stand in a path`,
		`action: 'http://shop/${a.a@b.c.d}'`:          `http://shop/1 {}`,
		`action: 'http://shop/${a.big}'`:              errLongURL.Error(),
		`action: 'http://shop/${a.list.0.x}'`:         `${a.list.0.x}: it is null`,
		`action: http://shop, payload: ['${a.id}', 'no ${a.id}', '${a.list}', '${a.evil}!', '$${a.id}', '${saga.name}']`: `http://shop [9007199254740993,"no 9007199254740993",[{"x":null}],"@other/../?op=cancel&x=\"}${saga.id}!","${a.id}","order"]`,
		`action: http://shop, payload: '${a.list.1}'`:                                                                    `${a.list.1}: the result of a has no "1"`,
		`action: http://shop, payload: ['${a}', '${a}', '${a}', '${a}', '${a}']`:                                         errTooLarge.Error(),
		`action: http://shop, compensate: http://shop, compensate_payload: {id: '${b.id}'}`:                              `http://shop {"id":null}`,
		`txn: [{add: {key: 'k/${a.up}', delta: '${a.id}'}}]`:                                                             `k/.. 9007199254740993`,
	} {
		plan, _, err := parse(t, "steps: [{name: a, signal: go}, {name: b, "+step+"}]")
		if err != nil {
			t.Fatal(err)
		}
		progress, task := &wire.SagaProgress{Steps: []*wire.SagaProgress_Step{{Result: result}, {}}}, plan.GetSteps()[1].GetAction()
		if compensation := plan.GetSteps()[1].GetCompensation(); compensation != nil {
			progress.Phase, task = wire.SagaProgress_BACKWARD, compensation
		}
		results := ResultsOf(&wire.Saga{Start: &wire.SagaStart{Name: "order", Plan: plan}, Progress: progress})
		url, body, err := results.Call(task)
		got := url + " " + body
		if err != nil {
			got = err.Error()
		} else if task.GetUrl() == "" {
			operations, _ := results.Operations(task) // a failure shows in the comparison
			got = fmt.Sprint(operations[0].GetAdd().GetKey(), " ", operations[0].GetAdd().GetDelta())
		}
		if got != want {
			t.Errorf("%s\n got %.300s\nwant %s", step, got, want)
		}
	}
}
