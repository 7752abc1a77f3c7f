package monitoring

import (
	"fmt"
	"net/url"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"

	"github.com/decree/decree/client"
	"github.com/decree/decree/test/rig/clustertest"
)

func TestARefreshLeavesTheViewersPlaceAlone(t *testing.T) {
	t.Parallel()
	b := startBrowser(t)
	c, s := clustertest.Start(t, 1), startService(t)
	start := func(name string, step client.Step) {
		t.Helper()
		_, err := c.Client.StartSaga(t.Context(), name, sticking(step))
		must(t, err)
	}
	first, _ := leaveInDoubt(t, c, "first", client.Put("carol", "1"))
	start("order-5", s.step("charge", "/ok", "{}"))
	b.open("http://" + c.Nodes[0].HTTP)
	b.expect("#doubt tbody", "^first ")
	second, _ := leaveInDoubt(t, c, "second", client.Put("erin", "1"))
	b.expect("#doubt tbody", "^first .* second ")
	b.expect("#sagas tbody", "^order-5 ")

	// A row above goes.
	b.await(`document.querySelectorAll("#doubt button")[1].focus(), true`)
	must(t, first.Abort(t.Context()))
	b.expect("#doubt tbody", "^second ")
	b.await(`document.activeElement.matches("button") && document.activeElement.closest("tr").innerText.startsWith("second")`)
	must(t, second.Abort(t.Context()))
	b.await(`document.activeElement.id === "doubt"`)

	// A row above comes, and is stuck, which would switch the list if nobody were using it.
	b.await(`link = document.querySelector("#sagas tbody a"), link.focus(), getSelection().selectAllChildren(link), true`)
	start("order-1", s.step("charge", "/down", "{}"))
	b.expect("#verdict", "1 saga is stuck")
	start("order-2", s.step("charge", "/ok", "{}"))
	b.expect("#sagas tbody", "^order-1 stuck .* order-2 .* order-5 ")
	b.await(`document.activeElement.innerText === "order-5" && String(getSelection()) === "order-5"`)

	// Half-typed text stays, in the search and in a dialog.
	b.choose("order-1", "^Saga order-1 stuck")
	b.keys("-and-so")
	b.press("#lookup", "resolve-done", "Resolve the step “charge” of “order-1” as done?")
	b.click("#confirm-value")
	b.keys(`{"half`)
	start("order-0", s.step("charge", "/down", "{}"))
	b.expect("#sagas tbody", "^order-0 stuck")
	b.await(`document.activeElement.value === '{"half' && document.querySelector("#name").value.endsWith("-and-so")`)
	b.click("#confirm-no")
	b.await(`document.activeElement.dataset.action === "resolve-done"`)
}

func TestDashboardFitsAPhone(t *testing.T) {
	t.Parallel()
	b := startBrowser(t)
	c, s := clustertest.Start(t, 1), startService(t)
	const long = "checkout/eu-west-1/tenant-5c1d0e9f7a3b4c6d8e2f1a0b5c1d0e9f7a3b4c6d/order-"
	for i := range 3 {
		leaveInDoubt(t, c, fmt.Sprint(long, 10+i), client.Put(fmt.Sprint("a", i), "1"), client.Put(fmt.Sprint("b", i), "1"))
		_, err := c.Client.StartSaga(t.Context(), fmt.Sprint(long, i), sticking(s.step(strings.Repeat("reserve_", 6), "/ok", "{}"), s.step(strings.Repeat("charge_", 7), "/down", "{}")))
		must(t, err)
	}
	leaveInDoubt(t, c, "", client.Put("carol", "1"))
	b.open("http://" + c.Nodes[0].HTTP)
	b.expect("#verdict", "3 sagas are stuck")
	b.await(`document.querySelectorAll("#doubt tbody tr").length === 4`)

	// Nothing is cut, and nothing is to be scrolled to sideways.
	const whole = `document.documentElement.scrollWidth <= innerWidth && [...document.querySelectorAll("main .scroll, main .name, td")].every(
		(each) => each.scrollWidth <= each.clientWidth + 1 && each.getBoundingClientRect().right <= innerWidth)`
	const subjectInSight = `box = document.querySelector("#lookup h2").getBoundingClientRect(), box.top >= 0 && box.bottom <= innerHeight`
	for _, width := range []int64{1280, 768, 360} {
		b.open("about:blank")
		run(b, chromedp.EmulateViewport(width, 640))
		b.open("http://" + c.Nodes[0].HTTP + "/#name=" + url.QueryEscape(long+"1"))
		b.expect("#lookup", "order-1 stuck")
		b.expect("#doubt", "order-12 open")
		b.expect("#sagas tbody", "order-2 stuck")
		b.await(subjectInSight)
		b.photograph(fmt.Sprint("long-names-", width))
		b.await(whole)
	}
	b.await(`getComputedStyle(document.querySelector("#doubt td:nth-child(5)"), "::before").content === '"Waits for"'`)
	b.click("#sagas .chosen a")
	b.await(subjectInSight)
	b.press("#lookup", "resolve-done", "Resolve the step “"+strings.Repeat("charge_", 7)+"” of “"+long+"1” as done?")
	b.await(`document.querySelector("#confirm-yes").getBoundingClientRect().right <= innerWidth`)
	b.photograph("phone-dialog")
}
