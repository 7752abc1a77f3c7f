package workflow

import (
	"context"

	"github.com/decree/decree/api"
	"github.com/decree/decree/client"
	"github.com/decree/decree/client/workflow/internal/engine"
)

// StartOption is a [Label] or a [Key].
type StartOption func(*api.StartWorkflowRequest)

// Label is something to find a run by.
func Label(key, value string) StartOption {
	return func(request *api.StartWorkflowRequest) { request.Label = append(request.Label, key+"="+value) }
}

// Key has a run wait until those that were started before it with the same key have ended, whatever their types.
func Key(key string) StartOption {
	return func(request *api.StartWorkflowRequest) { request.Key = key }
}

func (d *Workflow[In, Out]) request(name string, input In, options []StartOption) (_ *api.StartWorkflowRequest, err error) {
	request := &api.StartWorkflowRequest{Name: name, Type: d.Type()}
	for _, option := range options {
		option(request)
	}
	if request.Input, err = engine.Encode("input", input, api.MaxWorkflowValueBytes); err != nil {
		return nil, invalid(err)
	}
	return request, nil
}

// Start starts a run, for any worker of this type to take. The name is an idempotency key: if it has a run of this input and key,
// that is returned, and otherwise the error is client.ErrNameReused. After client.ErrUnknown, call it again.
func (d *Workflow[In, Out]) Start(ctx context.Context, c *client.Client, name string, input In, options ...StartOption) (*Run[Out], error) {
	request, err := d.request(name, input, options)
	if err == nil {
		_, err = c.StartWorkflow(ctx, request)
	}
	if err != nil {
		return nil, err
	}
	return d.Find(c, name), nil
}

// Run is Start and [Run.Result], in one round trip if the run is short.
func (d *Workflow[In, Out]) Run(ctx context.Context, c *client.Client, name string, input In, options ...StartOption) (Out, error) {
	request, err := d.request(name, input, options)
	if err != nil {
		return *new(Out), err
	}
	request.Wait = true
	return resultOf[Out](c.StartWorkflow(ctx, request))
}

// StartOp is Start as an operation, so that a run starts if and only if the caller's own transaction commits.
// A name that has a run of another input fails as a check does.
func (d *Workflow[In, Out]) StartOp(name string, input In, options ...StartOption) (client.Op, error) {
	request, err := d.request(name, input, options)
	if err != nil {
		return client.Op{}, err
	}
	start, err := request.Operation()
	if err != nil {
		return client.Op{}, invalid(err)
	}
	return client.OnWorkflow(start), nil
}

// Schedule has the cluster start a run at each time of a cron expression, in a time zone such as "Europe/Berlin" or else in UTC.
// It replaces the schedule of that name, so a program may call it each time that it starts. See [Context.Due].
func (d *Workflow[In, Out]) Schedule(ctx context.Context, c *client.Client, name, cron, timeZone string, input In, options ...StartOption) error {
	request, err := d.request(name, input, options)
	if err == nil {
		_, err = c.SetSchedule(ctx, &api.Schedule{Name: name, Cron: cron, TimeZone: timeZone,
			Type: d.Type(), Input: request.GetInput(), Label: request.GetLabel(), Key: request.GetKey()})
	}
	return err
}
