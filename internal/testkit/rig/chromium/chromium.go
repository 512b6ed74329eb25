// Package chromium drives a real browser for tests. It stands apart from rig, since its library takes long to compile and link.
//
// The package may use rig.
package chromium

import (
	"context"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp"

	"github.com/muster/muster/internal/testkit/rig"
)

// Tab is a page in a real browser.
type Tab struct {
	t testing.TB
	// Ctx is the context for chromedp's own functions.
	Ctx context.Context
}

// Start starts headless Chromium, which can reach nothing but 127.0.0.1 unless more options say otherwise.
func Start(t testing.TB, more ...chromedp.ExecAllocatorOption) Tab {
	t.Helper()
	options := append(chromedp.DefaultExecAllocatorOptions[:],
		chromedp.ExecPath(rig.Program(t, "chromium", "chromium-browser", "google-chrome")),
		chromedp.DisableGPU,
		chromedp.WindowSize(1440, 900),
		chromedp.WSURLReadTimeout(rig.Patience),
		chromedp.Flag("disable-quic", true),
		chromedp.Flag("disable-component-update", true),
		chromedp.Flag("no-proxy-server", true),
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"))
	if os.Geteuid() == 0 {
		options = append(options, chromedp.NoSandbox)
	}
	allocator, stopBrowser := chromedp.NewExecAllocator(context.Background(), append(options, more...)...)
	t.Cleanup(stopBrowser)
	tab, closeTab := chromedp.NewContext(allocator)
	t.Cleanup(closeTab)
	// The first call starts the browser, which must outlast the time limit of any later one.
	rig.OK(t, chromedp.Do(tab))
	return Tab{t, tab}
}

// Do runs actions, and fails the test on an error.
func (b Tab) Do(actions ...chromedp.Action[chromedp.Void]) Tab {
	b.t.Helper()
	ctx, cancel := context.WithTimeout(b.Ctx, rig.Patience)
	defer cancel()
	rig.OK(b.t, chromedp.Do(ctx, actions...))
	return b
}

// Click clicks on elements in turn, each once it is there and enabled.
func (b Tab) Click(selectors ...string) Tab {
	b.t.Helper()
	for _, selector := range selectors {
		b.Until("document.querySelector(`" + selector + "`)?.matches(':not(:disabled)')")
		b.Do(chromedp.Click(chromedp.CSS(selector)))
	}
	return b
}

// Type presses keys in an element.
func (b Tab) Type(selector, keys string) Tab {
	b.t.Helper()
	return b.Do(chromedp.SendKeys(chromedp.CSS(selector), keys))
}

// Choose picks the option of a select element that has a value.
func (b Tab) Choose(selector, value string) Tab {
	b.t.Helper()
	b.Until("[...document.querySelectorAll(`" + selector + " option`)].some(option => option.value === `" + value + "`)")
	b.Eval("Object.assign(document.querySelector(`" + selector + "`), {value: `" + value + "`}).dispatchEvent(new Event('change'))")
	return b
}

// Open goes to a page.
func (b Tab) Open(url string) Tab { return b.Do(chromedp.Navigate(url)) }

// Eval evaluates a JavaScript expression, and returns its value as text.
func (b Tab) Eval(script string) string {
	b.t.Helper()
	result, err := chromedp.Run(b.Ctx, chromedp.Evaluate[string]("String("+script+")"))
	rig.OK(b.t, err)
	return result
}

// Shows waits until an element has all the texts, with white space folded. The page may navigate meanwhile.
func (b Tab) Shows(selector string, texts ...string) {
	b.t.Helper()
	seen := ""
	defer func() {
		if b.t.Failed() {
			b.t.Logf("%s shows: %s", selector, seen)
		}
	}()
	for _, text := range texts {
		rig.Eventually(b.t, "the page shows "+text, func() bool {
			inner, _ := chromedp.Run(b.Ctx, chromedp.Evaluate[string]("String(document.querySelector(`"+selector+"`)?.innerText)"))
			seen = strings.Join(strings.Fields(inner), " ")
			return strings.Contains(seen, text)
		})
	}
}

// Until waits until a JavaScript expression is truthy. The page may navigate meanwhile.
func (b Tab) Until(condition string) {
	b.t.Helper()
	rig.Eventually(b.t, condition, func() bool {
		holds, _ := chromedp.Run(b.Ctx, chromedp.Evaluate[bool]("Boolean("+condition+")"))
		return holds
	})
}

// Lacks waits until an element is there, and does not show a text.
func (b Tab) Lacks(selector, text string) {
	b.t.Helper()
	b.Until("document.querySelector(`" + selector + "`)?.innerText.includes(" + strconv.Quote(text) + ") === false")
}

// IsLive waits until the page has something to show, and neither a banner nor anything dimmed.
func (b Tab) IsLive() {
	b.t.Helper()
	b.Until("document.querySelector('main .brand') && !document.querySelector('[role=alert], .stale')")
}

// OnAPhone runs checks while the window is 390 pixels wide, once the page fits that.
func (b Tab) OnAPhone(check func()) {
	b.t.Helper()
	b.Do(chromedp.EmulateViewport(390, 800))
	b.Until("innerWidth === 390 && document.documentElement.scrollWidth <= 390")
	check()
	b.Do(chromedp.EmulateViewport(1440, 900))
}

// Picture saves the page as it is, wide and on a phone, if the variable SCREENSHOTS names a folder. They are for people to look at.
func (b Tab) Picture(name string) {
	b.t.Helper()
	dir := os.Getenv("SCREENSHOTS")
	if dir == "" {
		return
	}
	save := func(suffix string) {
		b.Eval("scrollTo(0, 0)")
		time.Sleep(300 * time.Millisecond) // canvases follow a change of size a little later
		rig.OK(b.t, os.WriteFile(filepath.Join(dir, name+suffix), rig.Must(chromedp.Run(b.Ctx, chromedp.FullScreenshot(100))), 0o600))
	}
	save(".png")
	b.OnAPhone(func() { save("-phone.png") })
}
