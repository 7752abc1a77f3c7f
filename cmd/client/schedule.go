package main

import (
	"cmp"
	"context"
	"errors"

	"github.com/spf13/cobra"

	"github.com/decree/decree/api"
	"github.com/decree/decree/client"
)

func (a *app) schedule() *cobra.Command {
	return family(&cobra.Command{Use: "schedule", Short: "Start runs by the calendar"}, a.scheduleSet(),
		&cobra.Command{Use: "list", Short: "List the schedules", Example: "  decree workflow schedule list", Args: arguments(0, 0),
			RunE: a.run(func(ctx context.Context, c *client.Client, _ []string) error {
				all, err := c.Schedules(ctx)
				return a.reply(&api.ListSchedulesResponse{Schedules: all}, err, func() { a.schedules(all) })
			})},
		&cobra.Command{Use: "remove NAME", Short: "Remove a schedule, and leave its runs as they are", Example: "  decree workflow schedule remove nightly", Args: arguments(1, 1),
			RunE: a.run(func(ctx context.Context, c *client.Client, args []string) error {
				return a.reply(&api.RemoveScheduleResponse{}, c.RemoveSchedule(ctx, args[0]), func() { a.printf("removed %s\n", args[0]) })
			})})
}

func (a *app) scheduleSet() *cobra.Command {
	schedule := &api.Schedule{}
	command := &cobra.Command{Use: "set NAME", Short: "Add or replace a schedule", Args: arguments(1, 1),
		Example: "  decree workflow schedule set nightly --type invoice --cron '30 2 * * *' --time-zone Europe/Berlin"}
	command.Flags().StringVar(&schedule.Type, "type", "", "start runs of `TYPE`")
	command.Flags().StringVar(&schedule.Cron, "cron", "", "start one at each time of `EXPRESSION`: five fields, or the like of @daily or '@every 90s'")
	command.Flags().StringVar(&schedule.TimeZone, "time-zone", "", "go by the clocks of `ZONE` (default UTC)")
	command.Flags().StringVar(&schedule.Input, "input", "", "their input, as `JSON`")
	command.Flags().StringArrayVar(&schedule.Label, "label", nil, "give them the label `KEY=VALUE`; repeatable")
	command.Flags().StringVar(&schedule.Key, "key", "", keyHelp)
	command.RunE = a.run(func(ctx context.Context, c *client.Client, args []string) error {
		if schedule.Name = args[0]; schedule.GetType() == "" || schedule.GetCron() == "" {
			return usageError{errors.New("a schedule needs a --type and a --cron")}
		}
		set, err := c.SetSchedule(ctx, schedule)
		return a.reply(set, err, func() { a.printf("%s is next due at %s\n", set.GetName(), moment(set.GetNextMs())) })
	})
	return command
}

func (p *printer) schedules(all []*api.Schedule) {
	rows := [][]string{{"NAME", "TYPE", "CRON", "ZONE", "LAST", "NEXT", "ERROR"}}
	for _, each := range all {
		rows = append(rows, []string{each.GetName(), each.GetType(), each.GetCron(), cmp.Or(each.GetTimeZone(), "UTC"),
			orDash(moment(each.GetLastMs())), orDash(moment(each.GetNextMs())), orDash(each.GetError())})
	}
	p.table(rows)
}
