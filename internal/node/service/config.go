package service

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/decree/decree/api"
	"github.com/decree/decree/fsm/layout"
	"github.com/decree/decree/internal/cluster/capacity"
	"github.com/decree/decree/internal/cluster/membership"
	"github.com/decree/decree/internal/pace"
	"github.com/decree/decree/internal/wire"
)

// The bounds of the settings.
const (
	MinQuota         = 64 << 10
	MinNameRetention = time.Second
	maxNameRetention = 366 * day
	minDiskReserve   = 1 << 20
	maxSize          = 1 << 60

	day = 24 * time.Hour
)

// setting is one key of decree config.
type setting struct {
	key, meaning string
	field        func(*wire.Settings) *int64
	parse        func(string) (int64, error)
	show         func(int64) string
}

var config = []setting{
	sizeSetting("quota", "the state that each group may hold", "none", MinQuota, func(s *wire.Settings) *int64 { return &s.Quota }),
	{"name-retention", "how long an idempotency key is remembered", func(s *wire.Settings) *int64 { return &s.NameRetention }, parseRetention, showRetention},
	{"snapshot-retention", "how long a snapshot can be read", func(s *wire.Settings) *int64 { return &s.SnapshotRetention }, parseRetention,
		func(retention int64) string {
			return showRetention(cmp.Or(retention, int64(api.DefaultSnapshotRetention)))
		}},
	sizeSetting("disk-reserve", "the disk that should stay free on each node", "auto", minDiskReserve, func(s *wire.Settings) *int64 { return &s.DiskReserve }),
	{"deciding-groups", "how many groups decide requests and keep their idempotency keys", func(s *wire.Settings) *int64 { return &s.Deciders }, parseDeciders,
		func(count int64) string { return cmp.Or(strings.TrimPrefix(strconv.FormatInt(count, 10), "0"), "auto") }},
}

// sizeSetting has a word for 0.
func sizeSetting(key, meaning, zero string, least int64, field func(*wire.Settings) *int64) setting {
	parse := func(text string) (int64, error) {
		if strings.EqualFold(text, zero) {
			return 0, nil
		}
		bytes, err := humanize.ParseBytes(text)
		// The library drops commas, and so would take 1,5GiB for 15GiB.
		if err != nil || strings.Contains(text, ",") || bytes < uint64(least) || bytes > maxSize {
			return 0, fmt.Errorf("give a size from %s to %s with no comma, such as 20GiB or 1.5TiB, or %s", showSize(least), showSize(maxSize), zero)
		}
		return int64(bytes), nil
	}
	return setting{key, meaning, field, parse, func(bytes int64) string {
		if bytes == 0 {
			return zero
		}
		return showSize(bytes)
	}}
}

// showSize is exact, so that what is shown can be set again.
func showSize(bytes int64) string {
	in := func(step int64, units ...string) string {
		count, unit := bytes, ""
		for _, larger := range units {
			if count%step == 0 {
				count, unit = count/step, larger
			}
		}
		return fmt.Sprint(count, unit)
	}
	binary, decimal := in(1024, "KiB", "MiB", "GiB", "TiB", "PiB"), in(1000, "kB", "MB", "GB", "TB", "PB")
	if len(decimal)+1 < len(binary) {
		return decimal
	}
	return binary
}

func parseDeciders(text string) (int64, error) {
	if strings.EqualFold(text, "auto") {
		return 0, nil
	}
	count, err := strconv.ParseInt(text, 10, 64)
	if err != nil || count < 1 || count > layout.MaxDeciders {
		return 0, fmt.Errorf("give a number from 1 to %d, or auto", layout.MaxDeciders)
	}
	return count, nil
}

func parseRetention(text string) (int64, error) {
	retention, err := time.ParseDuration(text)
	if count, inDays := strings.CutSuffix(text, "d"); inDays {
		var days uint64
		days, err = strconv.ParseUint(count, 10, 16)
		retention = time.Duration(days) * day
	}
	if err != nil || retention < MinNameRetention || retention > maxNameRetention {
		return 0, errors.New("give a time from 1s to 366d, such as 36h or 30d")
	}
	return int64(retention), nil
}

func showRetention(retention int64) string { return time.Duration(retention).String() }

func configOf(settings *wire.Settings) *api.Config {
	listed := &api.Config{}
	for _, each := range config {
		listed.Settings = append(listed.Settings, &api.Setting{Key: each.key, Value: each.show(*each.field(settings)), Meaning: each.meaning})
	}
	return listed
}

// GetConfig implements api.ClusterServer.
func (c Cluster) GetConfig(ctx context.Context, _ *api.GetConfigRequest) (*api.Config, error) {
	ctx, done, err := c.admit(ctx, 0, 0)
	if err != nil {
		return nil, err
	}
	defer done()
	settings, err := c.settings(ctx)
	if err != nil {
		return nil, err
	}
	return configOf(settings), nil
}

// SetConfig implements api.ClusterServer.
func (c Cluster) SetConfig(ctx context.Context, request *api.SetConfigRequest) (*api.Config, error) {
	at := slices.IndexFunc(config, func(each setting) bool {
		return each.key == strings.ReplaceAll(strings.ToLower(request.GetKey()), "_", "-")
	})
	if at < 0 {
		return nil, invalid(fmt.Errorf("there is no setting %.80q; decree config get lists them", request.GetKey()))
	}
	value, err := config[at].parse(strings.TrimSpace(request.GetValue()))
	if err != nil {
		return nil, invalid(fmt.Errorf("%s %.80q: %w", config[at].key, request.GetValue(), err))
	}
	ctx, done, err := c.admit(ctx, 0, 0)
	if err != nil {
		return nil, err
	}
	defer done()
	settings, err := c.configure(ctx, "a change of the settings", func(settings *wire.Settings) error {
		*config[at].field(settings) = value
		return nil
	})
	if err != nil {
		return nil, err
	}
	changed := configOf(settings)
	changed.Warnings = c.awaitRoom(ctx, settings.GetVersion())
	return changed, nil
}

// awaitRoom lets the groups draw their conclusions, and the nodes measure them, so that the next
// write is not refused for the old reserve, and the next status does not warn of the old quota.
func (c Cluster) awaitRoom(ctx context.Context, version uint64) (warnings []string) {
	deadline, _ := ctx.Deadline()
	ctx, cancel := context.WithTimeout(ctx, min(spreadTimeout, time.Until(deadline)/2))
	defer cancel()
	inForce := func() bool {
		asking, cancel := context.WithTimeout(ctx, surveyTimeout)
		defer cancel()
		members := c.router.Roster()
		all := membership.DescribeAll(asking, members, c.describe)
		warnings = capacity.Assess(members, all).Warnings
		return capacity.InForce(version, members, all)
	}
	for ctx.Err() == nil && !inForce() {
		pace.Pause(ctx, spreadPoll)
	}
	return warnings
}
