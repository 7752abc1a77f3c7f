package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/decree/decree/internal/cluster/route"
	"github.com/decree/decree/internal/local/localcluster"
	"github.com/decree/decree/internal/local/localdb"
	"github.com/decree/decree/internal/local/localsdk"
	"github.com/decree/decree/internal/node/faults"
)

// javaStage adds the Spring Boot service of sdk/java/example.
type javaStage struct {
	workflowStage
	service *exec.Cmd
	port    string
}

func showJava(ctx context.Context, base stage) error {
	s := &javaStage{}
	s.stage = base
	s.schema = []string{"CREATE TABLE accounts (id INT PRIMARY KEY, balance BIGINT NOT NULL CHECK (balance >= 0))", "INSERT INTO accounts VALUES (1, 100)"}
	defer s.killService()
	return s.withDatabases(ctx, func(resources []string) error {
		return s.perform(ctx, "decree-node-faults", resources, s.start, s.connected(s.serve, s.transfer,
			s.killAt("before the commit point. Both branches roll back", faults.AllPrepared, 70, 130),
			func(ctx context.Context) error { return s.Start(ctx) }, s.serve,
			s.killAt("after the commit point. Both branches commit", faults.Decided, 40, 160)))
	})
}

// serve starts the service, with the leading node as its first endpoint.
func (s *javaStage) serve(ctx context.Context) error {
	heading("A Spring Boot service starts. It has one @Transactional method, two pools, and no transaction log")
	endpoints, err := s.leaderFirst(ctx)
	if err != nil {
		return err
	}
	line := localsdk.JavaProgram("sdk/java/example", "shop.ShopApplication")
	fmt.Println("$", strings.Join(line, " "), "&")
	s.service = exec.CommandContext(ctx, line[0], line[1:]...)
	s.service.Dir, s.service.Stderr, s.service.SysProcAttr = filepath.Dir(s.bin), os.Stderr, localcluster.DiesWithParent()
	s.service.Env = append(os.Environ(), "DECREE_HTTPENDPOINTS="+endpoints)
	for i, driver := range []string{"postgresql", "mariadb"} {
		db, prefix := s.sides[i], strings.ToUpper(s.sides[i].Name)
		// Its password is in the environment already.
		s.service.Env = append(s.service.Env, fmt.Sprintf("%s_JDBCURL=jdbc:%s://%s/%s", prefix, driver, db.Server.Address, db.Name), prefix+"_USERNAME="+localdb.Admin)
	}
	output, err := s.service.StdoutPipe()
	if err != nil {
		return err
	}
	if err := s.service.Start(); err != nil {
		return err
	}
	for lines := bufio.NewScanner(output); lines.Scan(); {
		fmt.Println(lines.Text())
		if port, ready := strings.CutPrefix(lines.Text(), "listening on port "); ready {
			s.port = port
			go func() { _, _ = io.Copy(io.Discard, output) }() // it ends with the service
			return nil
		}
	}
	return errors.New("the service has not started")
}

func (s *javaStage) killService() {
	if s.service != nil && s.service.Process != nil {
		_, _ = s.service.Process.Kill(), s.service.Wait() // it reports the signal
	}
	s.service = nil
}

func (s *javaStage) post(ctx context.Context, amount, status int) error {
	url := fmt.Sprintf("http://127.0.0.1:%s/transfer?account=1&amount=%d", s.port, amount)
	fmt.Printf("$ curl -X POST '%s'\n", url)
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, url, nil)
	if err != nil {
		return err
	}
	response, err := s.Web().Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if fmt.Println(response.StatusCode, string(body)); response.StatusCode != status {
		return fmt.Errorf("the status should be %d", status)
	}
	return err
}

func (s *javaStage) transfer(ctx context.Context) error {
	heading("A transfer commits in both databases; an overdraft in neither")
	if err := errors.Join(s.post(ctx, 30, http.StatusOK), s.post(ctx, 500, http.StatusConflict)); err != nil {
		return err
	}
	return s.expectBalances(ctx, 70, 130)
}

func (s *javaStage) killAt(when string, step faults.Step, balances ...int) func(context.Context) error {
	return func(ctx context.Context) error {
		heading("With its branches prepared, the service gets SIGKILL, and so does the leading node, " + when)
		leader, err := s.Leader(ctx, s.client, route.Coordinator)
		if err != nil {
			return err
		}
		trap, err := leader.Hold(ctx, step)
		if err != nil {
			return err
		}
		defer trap.Release()
		answered := make(chan error, 1)
		go func() { answered <- s.post(ctx, 30, http.StatusOK) }()
		select {
		case <-trap.Reached:
		case err := <-answered:
			return errors.Join(err, errors.New("the transfer has not reached the leading node"))
		}
		if err := s.expectPrepared(ctx, 1); err != nil {
			return err
		}
		fmt.Printf("$ kill -KILL %d %d    # the service, and %s\n", s.service.Process.Pid, leader.PID(), leader.Name)
		killed := time.Now()
		s.killService()
		localcluster.Kill(leader)
		if err := s.expectBalances(ctx, balances...); err != nil {
			return err
		}
		fmt.Printf("Both rows were free %.2f s after the kill, with no service running.\n", time.Since(killed).Seconds())
		return s.expectPrepared(ctx, 0)
	}
}
