package faultdisk

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/gofrs/flock"

	"github.com/decree/decree/test/rig/clustertest"
)

// ownerVariable makes the test's program mount a disk, and then hang on it.
const ownerVariable = "DECREE_FAULTDISK_OWNER"

// Signals go to the main thread, which could run no handler while it waited for the disk.
func init() { runtime.LockOSThread() }

func TestMain(m *testing.M) {
	ServeIfAsked()
	if dir := os.Getenv(ownerVariable); dir != "" {
		fmt.Println(hangOn(dir))
		os.Exit(1)
	}
	m.Run()
}

func hangOn(dir string) error {
	d, err := Mount(dir)
	if err != nil {
		return err
	}
	if err := d.CutAt(Moment{Match: "^create"}); err != nil {
		return err
	}
	done := make(chan error)
	go func() { done <- os.WriteFile(filepath.Join(dir, "f"), nil, 0o600) }()
	operation, err := d.AwaitCut(context.Background())
	fmt.Println(operation)
	return errors.Join(err, <-done)
}

var must = clustertest.Must

func mount(t *testing.T) (*Disk, func(name string) string) {
	t.Helper()
	Require(t)
	dir := t.TempDir()
	d, err := Mount(dir)
	must(t, err)
	t.Cleanup(func() { must(t, d.Close()) })
	return d, func(name string) string { return filepath.Join(dir, name) }
}

func syncPath(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(file.Sync(), file.Close())
}

func expect(t *testing.T, path, want string) {
	t.Helper()
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		data, err = []byte("missing"), nil
	}
	if err != nil || string(data) != want {
		t.Errorf("%s holds %.100q, %v; want %.100q", filepath.Base(path), data, err, want)
	}
}

func powerOn(t *testing.T, d *Disk, loss Loss) int {
	t.Helper()
	lost, err := d.PowerOn(loss)
	must(t, err)
	return lost
}

func TestOnlyWhatIsSyncedSurvives(t *testing.T) {
	d, at := mount(t)
	write := func(name, text string) error { return os.WriteFile(at(name), []byte(text), 0o600) }
	must(t, errors.Join(write("both", "old"), syncPath(at("both")), write("name", "old"), os.Link(at("both"), at("link")), syncPath(at(".")),
		write("data", "old"), syncPath(at("data")), write("both", "new"), os.Rename(at("link"), at("moved"))))
	expect(t, at("moved"), "new") // which fills the kernel's caches
	if lost := powerOn(t, d, Loss{}); lost != 5 {
		t.Errorf("%d changes were lost, want 5", lost)
	}
	for name, want := range map[string]string{"both": "old", "link": "old", "name": "", "data": "missing", "moved": "missing"} {
		expect(t, at(name), want)
	}
	must(t, write("data", "lucky"))
	powerOn(t, d, Loss{Keep: 1})
	powerOn(t, d, Loss{})
	expect(t, at("data"), "lucky")
}

func TestFileActsLikeOneOnARealDisk(t *testing.T) {
	d, at := mount(t)
	paths := []string{at("f"), filepath.Join(t.TempDir(), "f")}
	for _, path := range paths {
		random := rand.New(rand.NewPCG(1, 0))
		file, err := os.Create(path)
		must(t, err)
		for i := range 300 {
			if offset := random.Int64N(300_000); i%10 == 0 {
				must(t, file.Truncate(offset))
			} else {
				_, err = file.WriteAt(bytes.Repeat([]byte{byte(i)}, random.IntN(20_000)), offset)
				must(t, err)
			}
		}
		must(t, errors.Join(file.Sync(), file.Close(), syncPath(filepath.Dir(path))))
	}
	powerOn(t, d, Loss{})
	want, err := os.ReadFile(paths[1])
	must(t, err)
	expect(t, paths[0], string(want))
}

func TestMapsLocksAndLargeDirectories(t *testing.T) {
	_, at := mount(t)
	must(t, os.WriteFile(at("f"), []byte("old"), 0o600))
	file, err := os.OpenFile(at("f"), os.O_RDWR, 0)
	must(t, err)
	defer file.Close()
	mapped, err := syscall.Mmap(int(file.Fd()), 0, 1<<20, syscall.PROT_READ, syscall.MAP_SHARED)
	must(t, err)
	before := string(mapped[:3])
	if _, err := file.WriteAt([]byte("new"), 0); err != nil || before != "old" || string(mapped[:3]) != "new" {
		t.Errorf("the map showed %q and then %q: %v", before, mapped[:3], err)
	}
	must(t, syscall.Munmap(mapped))

	first, second := flock.New(at("lock")), flock.New(at("lock"))
	must(t, first.Lock())
	if locked, err := second.TryLock(); locked || err != nil {
		t.Errorf("a second lock: %t, %v", locked, err)
	}
	must(t, errors.Join(first.Close(), second.Close()))

	for i := range 300 {
		must(t, os.MkdirAll(at(fmt.Sprintf("many/%0100d", i)), 0o700))
	}
	if entries, err := os.ReadDir(at("many")); len(entries) != 300 {
		t.Errorf("listed %d of 300: %v", len(entries), err)
	}
	if err := os.Remove(at("many")); !errors.Is(err, syscall.ENOTEMPTY) {
		t.Errorf("removing a full directory: %v", err)
	}
	must(t, os.RemoveAll(at("many")))
}

func TestStallHoldsUntilItIsReleased(t *testing.T) {
	d, at := mount(t)
	write := func() error { return os.WriteFile(at("f"), []byte("text"), 0o600) }
	must(t, errors.Join(d.Stall(Syncs), write()))
	for what, operation := range map[Stall]func() error{Syncs: func() error { return syncPath(at("f")) }, Writes: write} {
		must(t, d.Stall(what))
		done := make(chan error, 1)
		go func() { done <- operation() }()
		select {
		case err := <-done:
			t.Fatalf("stall %d let its operation through: %v", what, err)
		case <-time.After(100 * time.Millisecond):
		}
		must(t, d.Stall(Nothing))
		must(t, <-done)
	}
}

func TestCutAtAMoment(t *testing.T) {
	for after, want := range map[bool]string{false: "1", true: "12"} {
		d, at := mount(t)
		must(t, errors.Join(os.WriteFile(at("f"), nil, 0o600), syncPath(at(".")), d.CutAt(Moment{From: "^sync f$", Match: " f$", Skip: 2, After: after})))
		done := make(chan error, 1)
		go func() {
			file, err := os.OpenFile(at("f"), os.O_WRONLY|os.O_SYNC, 0)
			for i := 1; err == nil; i++ {
				_, err = fmt.Fprint(file, i)
			}
			done <- errors.Join(err, file.Close())
		}()
		if operation, err := d.AwaitCut(clustertest.Context(t)); operation != "sync f" {
			t.Fatalf("cut at %q: %v", operation, err)
		}
		powerOn(t, d, Loss{})
		if <-done == nil {
			t.Error("the writer outlived its disk")
		}
		expect(t, at("f"), want)
	}
}

func TestResumeLeavesWorkUnsynced(t *testing.T) {
	d, at := mount(t)
	must(t, d.CutAt(Moment{Match: "^write f$"}))
	done := make(chan error, 1)
	go func() { done <- os.WriteFile(at("f"), []byte("text"), 0o600) }()
	_, err := d.AwaitCut(clustertest.Context(t))
	must(t, errors.Join(err, d.Resume(), <-done))
	expect(t, at("f"), "text")
	powerOn(t, d, Loss{})
	expect(t, at("f"), "missing")
}

func unmounted(dir string) error {
	mounts, err := os.ReadFile("/proc/self/mounts")
	if strings.Contains(string(mounts), dir) {
		return errors.New(dir + " is mounted")
	}
	return err
}

func TestCloseLeavesTheFilesAndNoMount(t *testing.T) {
	Require(t)
	dir := t.TempDir()
	d, err := Mount(dir)
	must(t, err)
	open, err := os.Create(filepath.Join(dir, "f"))
	must(t, err)
	defer open.Close()
	_, err = io.WriteString(open, "unsynced")
	must(t, errors.Join(err, d.Close(), unmounted(dir)))
	expect(t, open.Name(), "unsynced")
}

func TestCloseUnmountsAfterTheServersDeath(t *testing.T) {
	Require(t)
	dir := t.TempDir()
	d, err := Mount(dir)
	must(t, err)
	must(t, d.process.Process.Kill())
	if d.Close() == nil {
		t.Error("the death went unreported")
	}
	must(t, unmounted(dir))
}

func TestOwnerThatDiesWhileItWaitsLeavesNoMount(t *testing.T) {
	Require(t)
	for _, signal := range []syscall.Signal{syscall.SIGINT, syscall.SIGQUIT, syscall.SIGKILL} {
		dir := t.TempDir()
		owner := exec.CommandContext(clustertest.Context(t), os.Args[0])
		owner.Env, owner.SysProcAttr = append(os.Environ(), ownerVariable+"="+dir), &syscall.SysProcAttr{Setpgid: true}
		out, err := owner.StdoutPipe()
		must(t, errors.Join(err, owner.Start()))
		if line, err := bufio.NewReader(out).ReadString('\n'); line != "create f\n" {
			t.Fatalf("the owner said %q: %v", line, err)
		}
		must(t, syscall.Kill(-owner.Process.Pid, signal))
		if owner.Wait() == nil {
			t.Errorf("%v did not end the owner", signal)
		}
		clustertest.Eventually(t, func() error { return unmounted(dir) })
	}
}
