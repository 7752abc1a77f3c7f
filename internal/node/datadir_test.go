package node

import (
	"errors"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/decree/decree/fsm"
	"github.com/decree/decree/internal/cluster/replica"
	"github.com/decree/decree/internal/cluster/route"
	"github.com/decree/decree/internal/cluster/witness"
	"github.com/decree/decree/internal/wire"
)

func TestAStartCallsDamagedOnlyWhatARepairMayDelete(t *testing.T) {
	sealed := func(fields string) string { return string(sealIdentity([]byte(fields + "}"))) }
	const own = `"node": "n1", "directory": "d"`
	type files map[string]string
	for name, each := range map[string]struct {
		files   files
		refusal string
		damaged bool
	}{
		"unused":                      {},
		"of the first release":        {files: files{identityFile: `{"format": 1, ` + own + `}`}},
		"repaired":                    {files: files{identityFile: sealed(own + `, "repairing": true`), damageFile: "rot"}},
		"logs alone":                  {files{"groups/journal-0": ""}, "has no identity.json", true},
		"a note of damage alone":      {files{damageFile: "rot"}, "has no identity.json", true},
		"a note of damage":            {files{identityFile: sealed(own), damageFile: "rot"}, "rot", true},
		"no checksum at level 2":      {files{identityFile: `{"format": 2, ` + own + `}`}, "no checksum", true},
		"an edit":                     {files{identityFile: sealed(own) + " "}, "does not match", true},
		"an unknown field":            {files{identityFile: `{"foundet": true, ` + own + `}`}, "foundet", true},
		"no directory":                {files{identityFile: `{"node": "n1"}`}, "missing", true},
		"a member with no plan":       {files{identityFile: sealed(own + `, "founded": true, "roster": {"groups": [{}]}`)}, "missing", true},
		"a member with no roster":     {files{identityFile: sealed(own + `, "founded": true, "charter": {"plan": {"shards": [{}]}}`)}, "missing", true},
		"a newer format":              {files{identityFile: sealed(own + `, "format": 3, "novel": 1`)}, "run a newer one", false},
		"an identity that is no file": {files{identityFile + "/x": ""}, "is a directory", false},
		"another node's, and damaged": {files{identityFile: sealed(`"node": "n2", "directory": "d"`), damageFile: "rot"}, "belongs to node n2", false},
	} {
		path := t.TempDir()
		for file, text := range each.files {
			file = filepath.Join(path, file)
			must(t, errors.Join(os.MkdirAll(filepath.Dir(file), 0o700), os.WriteFile(file, []byte(text), 0o600)))
		}
		var directories []string
		for range 2 { // the first start must not change the verdict
			dir, err := openDataDir(path, "n1")
			if !says(err, each.refusal) || repairable(err) != each.damaged {
				t.Errorf("%s: got %v, which is repairable: %t", name, err, repairable(err))
			}
			if err == nil {
				data, err := os.ReadFile(dir.identityPath())
				if directories = append(directories, stored(t, dir).GetDirectory()); !sealedIdentity.Match(data) || exists(dir.damagePath()) {
					t.Errorf("%s: the identity has no checksum, or the note of damage stays", name)
				}
				must(t, errors.Join(err, dir.Close()))
			}
		}
		if len(slices.Compact(directories)) > 1 {
			t.Errorf("%s: its id changes: %v", name, directories)
		}
	}
}

func TestAnIdentityThatIsOlderThanItsLogsIsDamage(t *testing.T) {
	dir := bootstrapped(t)
	records, err := witness.Open(dir.logs())
	must(t, err)
	must(t, errors.Join(records.Set(&wire.Witness{Group: shard0}), records.Close()))
	for _, older := range []*wire.Identity{unused("n1"), {Node: "n1", Directory: "d-n1", ClusterConfig: threeNodes()}, {Node: "n1", Directory: "d-n1", Repairing: true}} {
		must(t, dir.save(older))
		if _, err := dir.read(); !errors.Is(err, replica.ErrDamaged) {
			t.Errorf("%v gave %v", older, err)
		}
	}
}

func TestTheFormatFollowsTheHighestLevelInADirectory(t *testing.T) {
	dir, level2 := dirWith(t, unused("n1")), &wire.Plan{Features: fsm.Level2}
	for identity, want := range map[*wire.Identity]uint32{
		{ClusterConfig: &wire.ClusterConfig{Plan: &wire.Plan{Features: fsm.Level1}}}: fsm.Level1,
		{Roster: &wire.Roster{Level: fsm.Level2}}:                                    fsm.Level2,
		{ClusterConfig: &wire.ClusterConfig{Plan: level2}}:                           fsm.Level2,
		{Restored: level2}: fsm.Level2,
	} {
		identity.Directory = "d"
		must(t, dir.save(identity))
		found := stored(t, dir)
		if disk := dir.diskConfig(found); found.GetFormat() != want || disk.Unsealed != (want == fsm.Level1) || disk.Directory != "d" {
			t.Errorf("%v should have format %d; its disk is %+v", found, want, disk)
		}
	}
}

func TestAnIdentityThatIsNotWrittenIsNotUsed(t *testing.T) {
	dir := dirWith(t, unused("n1"))
	block(t, dir.identityPath())
	if err := dir.agree(threeNodes()); err == nil || dir.identity.Load().GetClusterConfig() != nil {
		t.Errorf("it goes by %v: %v", dir.identity.Load(), err)
	}
}

func TestAScrubWritesTheIdentityAgain(t *testing.T) {
	dir := dirWith(t, initialMember("n1"))
	older, err := encodeIdentity(unused("n1"))
	must(t, err)
	for _, content := range [][]byte{nil, older, older[1:]} {
		if must(t, os.Remove(dir.identityPath())); content != nil {
			must(t, os.WriteFile(dir.identityPath(), content, 0o600))
		}
		must(t, dir.scrub(quiet))
		if found := stored(t, dir); !proto.Equal(found, dir.identity.Load()) || !found.GetBootstrapped() {
			t.Errorf("%q has become %v", content, found)
		}
	}
}

func TestADirectoryIsAMembersOnlyOnceItHasItsLogs(t *testing.T) {
	config := threeNodes()
	config.Plan.Shards[0].Nodes = []string{"n2"}
	dir := dirWith(t, unused("n1"))
	config.Plan.Coordinator.Group = "no/such/folder"
	if err := dir.bootstrap(config); err == nil || stored(t, dir).GetBootstrapped() {
		t.Errorf("without its log it is %v: %v", stored(t, dir), err)
	}
	config.Plan.Coordinator.Group = route.Coordinator
	must(t, errors.Join(dir.bootstrap(config), dir.Close()))
	identity, replicas, err := Verify(dir.path)
	if err != nil || !maps.Equal(identity.GetAssignments(), map[string]uint64{route.Coordinator: 0}) || replicas[0].Err != nil || replicas[0].Last != 2 {
		t.Errorf("it is %v with %v: %v", identity, replicas, err)
	}
}

func TestVerifyReportsWhatAStartWouldRefuse(t *testing.T) {
	for want, harm := range map[string]func(*dataDir) error{
		"an earlier start found": func(d *dataDir) error { return d.noteDamage(errors.New("rot")) },
		"the journal":            func(d *dataDir) error { return os.Remove(filepath.Join(d.logs(), "journal-1")) },
		"holds no replica":       func(d *dataDir) error { return d.save(unused("n1")) },
	} {
		dir := bootstrapped(t)
		must(t, errors.Join(harm(dir), dir.Close()))
		if _, _, err := Verify(dir.path); !says(err, want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
