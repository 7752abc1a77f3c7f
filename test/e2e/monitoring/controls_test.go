package monitoring

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/decree/decree/api"
	"github.com/decree/decree/client"
	"github.com/decree/decree/test/rig/clustertest"
)

// press clicks a control, and waits for its question.
func (b browser) press(card, action, question string) {
	b.t.Helper()
	b.click(fmt.Sprintf(`%s [data-action=%q]`, card, action))
	b.expect("#confirm-title", "^"+regexp.QuoteMeta(question)+"$")
}

// choose looks a name up, and waits for the card.
func (b browser) choose(name, pattern string) {
	b.t.Helper()
	b.submit("#name", name)
	b.expect("#lookup", pattern)
}

func TestDashboardAbortsATransactionOnceThatIsConfirmed(t *testing.T) {
	t.Parallel()
	b, c := startBrowser(t), clustertest.Start(t, 1)
	spared, _ := leaveInDoubt(t, c, "<i>spared</i>", client.Put("carol", "1"))
	b.open("http://" + c.Nodes[0].HTTP)
	b.press("#doubt", "abort", "Abort “<i>spared</i>”?")
	b.photograph("confirm")
	b.keys("\r") // the harmless button has the focus
	b.await(`!document.querySelector("dialog").open`)

	// The dialog is about the row that was pressed, also when another has taken its place.
	b.press("#doubt", "abort", "Abort “<i>spared</i>”?")
	_, err := spared.Commit(t.Context())
	must(t, err)
	doomed, _ := leaveInDoubt(t, c, "payout-88", client.Put("erin", "locked"))
	b.expect("#doubt tbody", "^payout-88 open")
	b.click("#confirm-yes")
	b.expect("#confirm-error", "^Nothing changed: it has already committed")
	b.click("#confirm-no")

	b.press("#doubt", "abort", "Abort “payout-88”?")
	b.click("#confirm-yes")
	b.expect("#report", "^“payout-88” is aborted")
	c.Do(t, client.Add("erin", 1))
	if _, err := doomed.Commit(t.Context()); !errors.Is(err, client.ErrAborted) {
		t.Errorf("its owner heard %v", err)
	}
	b.choose("payout-88", "^Transaction payout-88 last attempt aborted .* an operator aborted it Its name is still free")

	leaveInDoubt(t, c, "payout-88", client.Put("erin", "locked"))
	b.expect("#lookup", "^Transaction payout-88 open")
	b.press("#lookup", "abort-name", "Abort “payout-88” for good?")
	b.click("#confirm-yes")
	b.expect("#lookup", "^Transaction payout-88 aborted .* Its name is consumed")
	c.Do(t, client.Add("erin", 1))

	unnamed, _ := leaveInDoubt(t, c, "", client.Put("erin", "locked"))
	b.expect("#doubt tbody", "^"+unnamed.ID())
	b.click("#doubt tbody a")
	b.expect("#lookup", "^Transaction "+unnamed.ID()+" open")
	b.press("#lookup", "abort", "Abort “"+unnamed.ID()+"”?")
	b.click("#confirm-yes")
	b.expect("#lookup", "^Transaction "+unnamed.ID()+" aborted")
}

func TestDashboardSteersSagas(t *testing.T) {
	t.Parallel()
	b := startBrowser(t)
	c, s := clustertest.Start(t, 1), startService(t)
	reserve, charge := s.step("reserve", "/ok", "{}"), s.step("charge", "/down", "{}")
	waiting := sticking(reserve, client.Step{Name: "review", Signal: "approved"})
	waiting.Labels = map[string]string{"customer": "<i>17</i>"}
	lasting, pivot := reserve, charge
	lasting.Compensate = s.URL + "/down"
	pivot.Compensate, pivot.Pivot = "", true
	for name, saga := range map[string]client.Saga{"signalled": waiting, "cancelled": waiting,
		"paid": sticking(reserve, charge), "unpaid": sticking(reserve, pivot), "undone": sticking(lasting, s.step("charge", "/refuse", "{}"))} {
		_, err := c.Client.StartSaga(t.Context(), name, saga)
		must(t, err)
	}
	b.open("http://" + c.Nodes[0].HTTP + "/#state=running")
	b.expect("#sagas tbody", "signalled running review awaits approved")

	b.choose("signalled", "^Saga signalled running .*customer=<i>17</i> It awaits the signal approved. Send signal… Cancel saga…")
	b.photograph("signal")
	b.press("#lookup", "signal", "Send the signal “approved” to “signalled”?")
	b.submit("#confirm-value", "Ann")
	b.expect("#confirm-error", "^Nothing changed: the value is not JSON")
	b.submit("#confirm-value", `{"by": "Ann & Bo"}`)
	b.expect("#lookup", `^Saga signalled completed .*review done .*{"by":"Ann & Bo"}`)
	b.await(`!document.querySelector("#lookup button, #lookup i")`)

	b.choose("cancelled", "^Saga cancelled running")
	b.press("#lookup", "cancel", "Cancel the saga “cancelled”?")
	b.click("#confirm-yes")
	b.expect("#lookup", "^Saga cancelled compensated .*reserve compensated")

	b.choose("paid", "^Saga paid stuck")
	b.press("#lookup", "resolve-done", "Resolve the step “charge” of “paid” as done?")
	b.photograph("resolve")
	b.submit("#confirm-value", `{"receipt": 7}`)
	b.expect("#lookup", `^Saga paid completed .*Resolved by hand. {"receipt":7}`)

	b.choose("unpaid", "^Saga unpaid stuck .*It cannot be cancelled")
	b.press("#lookup", "resolve-failed", "Resolve the step “charge” of “unpaid” as failed?")
	b.click("#confirm-yes")
	b.expect("#lookup", "^Saga unpaid compensated .*reserve compensated")

	b.choose("undone", "^Saga undone stuck .*Retry now Resolve as done… Failed")
	b.press("#lookup", "resolve-done", "Resolve the compensation of “reserve” in “undone” as done?")
	b.click("#confirm-yes")
	b.expect("#lookup", "^Saga undone compensated")
}

func TestDashboardOffersOnlyWhatThePivotAllows(t *testing.T) {
	t.Parallel()
	b := startBrowser(t)
	c, s := clustertest.Start(t, 1), startService(t)
	pivot := func(path string) client.Step { return client.Step{Name: "charge", Action: s.URL + path, Pivot: true} }
	undoable := s.step("charge", "/down", "{}")
	undoable.Pivot = true
	b.open("http://" + c.Nodes[0].HTTP)
	for _, each := range []struct {
		name, state, offered string
		saga                 client.Saga
	}{
		{"before", "stuck", "retry resolve-done resolve-failed cancel", sticking(s.step("reserve", "/down", "{}"), pivot("/ok"))},
		{"at", "stuck", "retry resolve-done resolve-failed", sticking(pivot("/down"))},
		{"past", "stuck", "retry resolve-done", sticking(pivot("/ok"), client.Step{Name: "ship", Action: s.URL + "/down"})},
		{"undoable", "stuck", "retry resolve-done resolve-failed cancel", sticking(undoable)},
		{"waiting", "running .*It awaits", "signal", sticking(pivot("/ok"), client.Step{Name: "ship", Signal: "packed"})},
	} {
		_, err := c.Client.StartSaga(t.Context(), each.name, each.saga)
		must(t, err)
		b.choose(each.name, "^Saga "+each.name+" "+each.state)
		b.await(fmt.Sprintf(`[...document.querySelectorAll("#lookup [data-action]")].map((each) => each.dataset.action).join(" ") === %q`, each.offered))
		if _, err := c.Client.CancelSaga(t.Context(), each.name); errors.Is(err, client.ErrWrongState) == strings.Contains(each.offered, "cancel") {
			t.Errorf("%s was offered %q, and a cancel gives %v", each.name, each.offered, err)
		}
	}
}

func TestDashboardsControlsRespectTheRole(t *testing.T) {
	t.Parallel()
	b := startBrowser(t)
	c, s := clustertest.Start(t, 1), startService(t)
	_, err := c.Client.StartSaga(t.Context(), "order-17", sticking(s.step("charge", "/down", "{}")))
	must(t, err)
	beginWithoutLease(t, c, "payout-88", api.MaxTimeout)
	reader, writer := lock(t, c.Nodes[0])
	refused := func(card, action, question, why string) {
		t.Helper()
		b.press(card, action, question)
		b.expect("#confirm-error", "^This token may not "+why)
		b.await(`document.querySelector("#confirm-yes").disabled`)
		b.photograph("barred")
		b.click("#confirm-no")
	}
	b.open("http://" + c.Nodes[0].HTTP + "/#name=order-17")
	b.expect("#login", "needs a token")
	b.submit("#token", reader)
	b.expect("#role", "read token")
	refused("#doubt", "abort", "Abort “payout-88”?", "abort a transaction: that takes the role write, and the token has read")
	refused("#lookup", "cancel", "Cancel the saga “order-17”?", "cancel a saga: that takes the role write")

	b.click("#change-token")
	b.submit("#token", writer)
	b.expect("#role", "write token")
	refused("#lookup", "resolve-done", "Resolve the step “charge” of “order-17” as done?", "resolve a step: that takes the role admin, and the token has write")
	b.press("#doubt", "abort", "Abort “payout-88”?")
	b.click("#confirm-yes")
	b.expect("#report", "^“payout-88” is aborted")
}
