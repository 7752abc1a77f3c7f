package monitoring

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"

	"github.com/decree/decree/test/rig/clustertest"
)

var screenshots = flag.String("screenshots", "", "save pictures of the dashboard in this `directory`")

// browser is one tab. The test fails if its page throws, or breaks its own security policy.
type browser struct {
	t   *testing.T
	ctx context.Context
}

func findChromium(t *testing.T) string {
	t.Helper()
	for _, name := range []string{"chromium", "chromium-browser", "google-chrome"} {
		if path, err := exec.LookPath(name); err == nil {
			return path
		}
	}
	if os.Getenv("CI") != "" {
		t.Fatal("chromium is not on PATH")
	}
	fmt.Fprintf(os.Stderr, "SKIPPED: %s needs chromium on PATH\n", t.Name())
	t.SkipNow()
	return ""
}

func startBrowser(t *testing.T) browser {
	t.Helper()
	options := append(slices.Clone(chromedp.DefaultExecAllocatorOptions[:]), chromedp.ExecPath(findChromium(t)), chromedp.DisableGPU,
		chromedp.Flag("disable-component-update", true), chromedp.Flag("disable-quic", true), chromedp.Flag("no-proxy-server", true),
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"))
	ctx, stopBrowser := chromedp.NewExecAllocator(context.Background(), options...)
	ctx, closeTab := chromedp.NewContext(ctx)
	must(t, chromedp.Do(ctx, chromedp.EmulateViewport(1280, 800)))
	messages, watched := chromedp.Console(ctx), make(chan struct{})
	go func() {
		defer close(watched)
		for message, err := range messages {
			// A refusal or a dead node is the test's own doing.
			expected := strings.HasPrefix(message.Text, "Failed to load resource") && !strings.Contains(message.Text, "404")
			if err == nil && !expected && (message.Type == chromedp.ConsoleError || message.Type == chromedp.ConsoleException) {
				t.Errorf("the page reports: %s", message.Text)
			}
		}
	}()
	t.Cleanup(func() { closeTab(); stopBrowser(); <-watched })
	return browser{t, ctx}
}

func run[T any](b browser, action chromedp.Action[T]) T {
	b.t.Helper()
	ctx, cancel := context.WithTimeout(b.ctx, clustertest.Patience)
	defer cancel()
	result, err := chromedp.Run(ctx, action)
	must(b.t, err)
	return result
}

func (b browser) open(url string) { b.t.Helper(); run(b, chromedp.Navigate(url)) }

func (b browser) click(selector string) { b.t.Helper(); run(b, chromedp.Click(chromedp.CSS(selector))) }

// submit types over what a field has, and presses Enter.
func (b browser) submit(selector, text string) {
	b.t.Helper()
	run(b, chromedp.Evaluate[bool](fmt.Sprintf(`document.querySelector(%q).select(), true`, selector)))
	run(b, chromedp.SendKeys(chromedp.CSS(selector), text+"\r"))
}

// keys types into whatever has the focus.
func (b browser) keys(text string) { b.t.Helper(); run(b, chromedp.KeyEvent(text)) }

// text is what the viewer can read of an element, with its white space folded.
func (b browser) text(selector string) string {
	b.t.Helper()
	text := run(b, chromedp.Evaluate[string](fmt.Sprintf(
		`[...document.querySelectorAll(%q)].filter((each) => each.checkVisibility()).map((each) => each.innerText).join(" ")`, selector)))
	return strings.Join(strings.Fields(text), " ")
}

// expect waits for an element's text to match a regular expression.
func (b browser) expect(selector, pattern string) {
	b.t.Helper()
	clustertest.Eventually(b.t, func() error {
		if text := b.text(selector); !regexp.MustCompile(pattern).MatchString(text) {
			return fmt.Errorf("%s reads %q, want %q", selector, text, pattern)
		}
		return nil
	})
}

// await waits for a JavaScript expression to be true.
func (b browser) await(condition string) {
	b.t.Helper()
	clustertest.Eventually(b.t, func() error {
		if !run(b, chromedp.Evaluate[bool]("Boolean(("+condition+"))")) {
			return fmt.Errorf("%s does not hold", condition)
		}
		return nil
	})
}

// photograph saves a picture, if those were asked for.
func (b browser) photograph(name string) {
	b.t.Helper()
	if *screenshots != "" {
		run(b, chromedp.Evaluate[bool](`scrollTo(0, 0), true`))
		must(b.t, os.WriteFile(filepath.Join(*screenshots, name+".png"), run(b, chromedp.FullScreenshot(100)), 0o644))
	}
}
