package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"time"

	restate "github.com/restatedev/sdk-go"
	"github.com/restatedev/sdk-go/ingress"
	"github.com/restatedev/sdk-go/server"

	"github.com/decree/decree/internal/local/localcluster"
)

const restateVersion = "1.7.12"

// fetchRestate takes its makers' package for this platform, and runs none of its scripts.
func fetchRestate(ctx context.Context, dir string) (string, error) {
	name := fmt.Sprintf("@restatedev/restate-server-%s-%s", runtime.GOOS, strings.Replace(runtime.GOARCH, "amd64", "x64", 1))
	if output, err := exec.CommandContext(ctx, "npm", "install", "--ignore-scripts", "--no-audit", "--no-fund", "--prefix", dir, name+"@"+restateVersion).CombinedOutput(); err != nil {
		return "", fmt.Errorf("fetching Restate: %w: %s", err, output)
	}
	return filepath.Join(dir, "node_modules", name, "bin", "restate-server"), nil
}

func countOnRestate(ctx restate.WorkflowContext, steps int) (count int, _ error) {
	for range steps {
		next, err := restate.Run(ctx, func(restate.RunContext) (int, error) { return count + 1, nil })
		if count = next; err != nil {
			return 0, err
		}
	}
	return count, nil
}

// openRestate has one node, and the service that it calls in this process.
func (l *lab) openRestate(ctx context.Context) (*subject, error) {
	program, err := l.restate()
	if err != nil {
		return nil, err
	}
	handler, err := server.NewRestate().WithLogger(slog.DiscardHandler, true).
		Bind(restate.NewWorkflow("counting").Handler("run", restate.NewWorkflowHandler(countOnRestate))).Handler()
	if err != nil {
		return nil, err
	}
	cluster, err := localcluster.New(localcluster.Options{Binary: "env", Nodes: 1})
	if err != nil {
		return nil, err
	}
	service := httptest.NewUnstartedServer(handler)
	service.Config.Protocols = &http.Protocols{}
	service.Config.Protocols.SetUnencryptedHTTP2(true)
	service.Start()
	web := &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 64}}
	n := cluster.Nodes[0]
	front := ingress.NewClient("http://"+n.Listen, ingress.WithHttpClient(web))
	s := &subject{close: func() error { defer service.Close(); defer web.CloseIdleConnections(); return cluster.Close() },
		step: runsOf(func(ctx context.Context, name string) (int, error) {
			return ingress.Workflow[int, int](front, "counting", name, "run").Request(ctx, shortRun)
		})}
	// It reports to nobody, and does not look for a cloud's credentials.
	n.Args = []string{"RESTATE_DISABLE_TELEMETRY=true", "DO_NOT_TRACK=1", "AWS_EC2_METADATA_DISABLED=true", "RESTATE_BASE_DIR=" + n.Dir,
		"RESTATE_BIND_ADDRESS=" + n.Peer, "RESTATE_INGRESS__BIND_ADDRESS=" + n.Listen, "RESTATE_ADMIN__BIND_ADDRESS=" + n.HTTP,
		program, "--no-logo", "--listen-mode=tcp", "--bind-ip=127.0.0.1", "--advertised-host=127.0.0.1", "--log-filter=error"}
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	if err = n.Start(); err == nil {
		s.pids, err = []int{n.PID()}, localcluster.Until(ctx, func() error { return deploy(ctx, web, n.HTTP, service.URL) })
	}
	// Each of its partitions elects a leader.
	for range 200 {
		if err == nil {
			err = localcluster.Until(ctx, func() error { return s.step(ctx, nil) })
		}
	}
	if err != nil {
		return nil, errors.Join(err, errors.New(n.Log()), s.close())
	}
	return s, nil
}

func deploy(ctx context.Context, web *http.Client, admin, service string) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, "http://"+admin+"/deployments", strings.NewReader(fmt.Sprintf(`{"uri": %q}`, service)))
	if err != nil {
		return err
	}
	request.Header.Set("Content-Type", "application/json")
	response, err := web.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode >= http.StatusMultipleChoices {
		return errors.New("the deployment is answered with " + response.Status)
	}
	return nil
}
