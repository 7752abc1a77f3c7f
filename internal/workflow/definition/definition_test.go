package definition

import (
	"bytes"
	"encoding/json"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/decree/decree/internal/wire"
	"github.com/decree/decree/internal/workflow/callout"
)

func parse(t *testing.T, text string) (*wire.SagaPlan, []byte, error) {
	t.Helper()
	caller, err := callout.New(callout.Config{Allow: []string{"shop"}, Calls: 1}, false)
	if err != nil {
		t.Fatal(err)
	}
	parsed, err := Parse(text, Options{Allow: caller.Check})
	return parsed.Plan, parsed.Digest, err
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
		first + "{name: b, action: http://shop, method: TRACE}":                                                `method: "TRACE" is none of POST, PUT`,
		first + "{name: b, action: http://shop, method: get, payload: 1}":                                      `a GET has no payload`,
		first + "{name: b, action: http://shop, compensate_method: PUT}":                                       `but no "compensate"`,
		first + "{name: b, action: http://shop, headers: [a]}":                                                 `headers: expected an object`,
		first + "{name: b, action: http://shop, headers: {a: [1]}}":                                            `the value of "a" is not text`,
		first + "{name: b, action: http://shop, headers: {a: 1, A: 2}}":                                        `"A" is given twice`,
		first + "{name: b, action: http://shop, headers: {a b: 1}}":                                            `"a b" is not a header's name`,
		first + `{name: b, action: http://shop, headers: {a: "1\r\nB: 2"}}`:                                    `has a line break`,
		first + "{name: b, action: http://shop, headers: {host: bank}}":                                        `would lead past the allowed hosts`,
		first + "{name: b, action: http://shop, headers: {authorization: x}}":                                  `Authorization is a secret`,
		first + "{name: b, action: http://shop, headers: {ce-id: x}}":                                          `Ce-Id is the node's to set`,
		first + "{name: b, action: http://shop, headers: {a: " + strings.Repeat("x", 8<<10) + "}}":             `the limit of 8 KiB`,
		first + "{name: b, action: http://shop, refuse_on: [402, 500]}":                                        `refuse_on: 500 is no status that says`,
		first + "{name: b, action: http://shop, final_on: 425}":                                                `final_on: 425 is no status that says`,
		first + "{name: b, signal: go, refuse_on: [402]}":                                                      `"refuse_on" does not go with "signal"`,
		first + "{name: b, sleep: 1s}\ninput: {a: 1}":                                                          `only a template takes input`,
		first + "{name: b, action: 'http://shop/${input.id}'}":                                                 `${input.id}: the saga was given no input`,
		first + "{name: b, action: 'http://shop/${input.id}'}\ninput: {ID: 1}":                                 `${input.id}: the input has no "id"`,
		first + "{name: b, action: 'http://shop/${input.id}'}\ninput: {id: null}":                              `${input.id}: it is null`,
		first + "{name: b, txn: [add: {key: k, delta: '${input}'}]}\ninput: many":                              `operation 1: invalid value for int64`,
		first + "{name: input, action: 'http://shop/${a.id}'}":                                                 `"input" is kept for references`,
		first + "{name: b, sleep: 1s}\nlabels: {a=b: c}":                                                       `labels: "a=b": use up to 64`,
		first + "{name: b, sleep: 1s}\nlabels: {a: '${a.id}'}":                                                 `a label can refer only to the input`,
		first + "{name: b, action: http://shop, payload: {id: ${a.id}}}":                                       `a ${...} needs quotes around it`,
		"steps:\n" + strings.Repeat("- {}\n", 65):                                                              `line 66: the saga has 65 steps; the limit is 64`,
		strings.Repeat("#", 256<<10+1):                                                                         `it has 262145 bytes; the limit is 256 KiB`,
	} {
		if strings.Contains(text, "${") {
			text += "\ntemplate: true"
		}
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
	const template = "template: true\nsteps: [{name: a, action: http://shop, payload: {n: 1, s: '&'}}]"
	if !bytes.Equal(json, digest(template)) || bytes.Equal(digest(template+"\ninput: 1"), digest(template+"\ninput: 2")) {
		t.Error("the digest goes by the mark of a template, or misses the input")
	}
	const yaml = "steps:\r\n- payload: {s: '&', n: %d}\r\n  action: http://shop\r\n  name: a # first\r\n"
	if !bytes.Equal(json, digest(fmt.Sprintf(yaml, 1))) || bytes.Equal(json, digest(fmt.Sprintf(yaml, 2))) {
		t.Error("the digest goes by the layout, or misses the payload")
	}
}

func TestAResultStaysData(t *testing.T) {
	result := `{"id":9007199254740993,"up":"..","lines":"1\r\nHost: bank","a@b.c":{"d":1},"list":[{"x":null}],"evil":"@other/../?op=cancel&x=\"}${saga.id}","big":"` + strings.Repeat("x", 60<<10) + `"}`
	for step, want := range map[string]string{
		`action: 'http://shop/${a.evil}?q=${a.evil}'`:        `http://shop/@other%2F..%2F%3Fop=cancel&x=%22%7D$%7Bsaga.id%7D?q=%40other%2F..%2F%3Fop%3Dcancel%26x%3D%22%7D%24%7Bsaga.id%7D {}`,
		`action: 'http://shop/${a.up}/admin'`:                `${a.up}: ".." cannot stand in a path`,
		`action: 'http://shop/${a.a@b.c.d}'`:                 `http://shop/1 {}`,
		`action: http://shop, headers: {x-id: 'no ${a.id}'}`: `http://shop {} X-Id: no 9007199254740993`,
		`action: http://shop, headers: {x-id: '${a.lines}'}`: `the value of X-Id has a line break or another control character`,
		`action: http://shop, headers: {x-id: '${a.big}'}`:   `with the results that they refer to, the headers pass the limit of 8 KiB`,
		`action: http://shop, payload: '${a.up.id}'`:         `${a.up.id}: the result of a has no "id"`,
		`action: 'http://shop/${a.big}'`:                     errLongURL.Error(),
		`action: 'http://shop/${a.list.0.x}'`:                `${a.list.0.x}: it is null`,
		`action: http://shop, payload: ['${a.id}', 'no ${a.id}', '${a.list}', '${a.evil}!', '$${a.id}', '${saga.name}']`: `http://shop [9007199254740993,"no 9007199254740993",[{"x":null}],"@other/../?op=cancel&x=\"}${saga.id}!","${a.id}","order"]`,
		`action: http://shop, payload: '${a.list.1}'`:                                                                    `${a.list.1}: the result of a has no "1"`,
		`action: http://shop, payload: ['${a}', '${a}', '${a}', '${a}', '${a}']`:                                         errTooLarge.Error(),
		`action: http://shop, compensate: http://shop, compensate_payload: {id: '${b.id}'}`:                              `http://shop {"id":null}`,
		`txn: [{add: {key: 'k/${a.up}', delta: '${a.id}'}}]`:                                                             `k/.. 9007199254740993`,
	} {
		plan, _, err := parse(t, "template: true\nsteps: [{name: a, signal: go}, {name: b, "+step+"}]")
		if err != nil {
			t.Fatal(err)
		}
		progress, task := &wire.SagaProgress{Steps: []*wire.SagaProgress_Step{{Result: result}, {}}}, plan.GetSteps()[1].GetAction()
		if compensation := plan.GetSteps()[1].GetCompensation(); compensation != nil {
			progress.Phase, task = wire.SagaProgress_BACKWARD, compensation
		}
		results := ResultsOf(&wire.Saga{Start: &wire.SagaStart{Name: "order", Plan: plan}, Progress: progress})
		request, err := results.Call(task)
		got := strings.Join(append([]string{request.URL, request.Body}, request.Headers...), " ")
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

func TestDataIsNeverExpanded(t *testing.T) {
	pieces := rapid.SampledFrom([]string{"$", "{", "}", "${", "$${", "${a}", "${a.card}", "${input}", "${saga.id}", `\u0024{a}`, `"`, "é", "x"})
	rapid.Check(t, func(t *rapid.T) {
		text := "k" + strings.Join(rapid.SliceOf(pieces).Draw(t, "text"), "")
		quoted, _ := json.Marshal(text) // a string always encodes
		const steps = `"steps": [{"name": "a", "signal": "go"}, {"name": "b", "action": "http://shop?q=%s", "headers": {"A": %s}, "payload": {%s: [%[2]s]}},
			{"name": "c", "txn": [{"put": {"key": %[2]s, "value": %[2]s}}]}], "labels": {"l": %[2]s}}`
		for definition, input := range map[string]string{
			fmt.Sprintf("{"+steps, url.QueryEscape(text), quoted, quoted):                  "",
			fmt.Sprintf(`{"template": true, `+steps, "${input.t}", `"${input.t}"`, quoted): `{"t": ` + string(quoted) + `}`,
		} {
			parsed, err := Parse(definition, Options{Input: input, Allow: callout.CheckURL})
			if len(text) > 256 {
				t.Skip("too long for a label")
			} else if err != nil {
				t.Fatal(err)
			}
			results := ResultsOf(&wire.Saga{Start: &wire.SagaStart{Plan: parsed.Plan},
				Progress: &wire.SagaProgress{Steps: []*wire.SagaProgress_Step{{Result: `{"card": "4242"}`}, {}, {}}}})
			request, err := results.Call(parsed.Plan.GetSteps()[1].GetAction())
			operations, other := results.Operations(parsed.Plan.GetSteps()[2].GetAction())
			if err != nil || other != nil {
				t.Fatal(err, other)
			}
			got := []string{request.URL, request.Headers[0], request.Body, operations[0].GetPut().GetKey(), operations[0].GetPut().GetValue(), parsed.Plan.GetLabels()[0]}
			want := []string{"http://shop?q=" + url.QueryEscape(text), "A: " + text, fmt.Sprintf("{%s:[%[1]s]}", quoted), text, text, "l=" + text}
			if !slices.Equal(got, want) {
				t.Fatalf("%s\n got %q\nwant %q", definition, got, want)
			}
		}
	})
}

func TestAResolvedResultMustFitWhereItGoes(t *testing.T) {
	for _, test := range []struct{ step, unfit string }{
		{"txn: [put: {key: k, value: '${a.id}'}]", `{"id": null}`},
		{"txn: [put: {key: k, value: '${a}'}]", ``},
		{"action: 'http://shop/${a.id}'", `{"id": ""}`},
		{"action: 'http://shop', headers: {X-Id: '${a.id}'}", `{"id": "a\nb"}`},
	} {
		plan, _, err := parse(t, "template: true\nsteps:\n- {name: a, action: http://shop}\n- {name: b, "+test.step+"}")
		if err != nil {
			t.Fatal(err)
		}
		saga := &wire.Saga{Start: &wire.SagaStart{Plan: plan}}
		if CheckResult(saga, test.unfit) == nil {
			t.Errorf("%q passes for %s", test.unfit, test.step)
		}
		if err := CheckResult(saga, `{"id": 7}`); err != nil {
			t.Errorf("%s: %v", test.step, err)
		}
	}
}
