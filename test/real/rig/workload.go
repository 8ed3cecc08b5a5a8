//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/signal"
	"strconv"
	"time"

	"golang.org/x/sys/unix"
)

// No hog takes more, or holds it longer, whatever it is asked.
const (
	hogMaxMiB  = 4096
	hogMaxLife = 5 * time.Minute
)

func idle(args []string) error {
	ctx, stop := signal.NotifyContext(context.Background(), unix.SIGTERM, unix.SIGINT)
	defer stop()
	var done <-chan time.Time
	if len(args) > 0 {
		duration, err := time.ParseDuration(args[0])
		if err != nil {
			return err
		}
		done = time.After(duration)
	}
	select {
	case <-ctx.Done():
	case <-done:
	}
	return nil
}

// serve takes a while to start, as a real service does. After SIGTERM it answers for a second more, while its endpoint is withdrawn.
func serve(address string) error {
	time.Sleep(2 * time.Second)
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return err
	}
	go http.Serve(listener, http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})) //nolint:errcheck // It ends with the process.
	defer time.Sleep(time.Second)
	return idle(nil)
}

// hog keeps the MiB that it holds in its termination message, which outlives a kill.
func hog(rateArg, totalArg string) error {
	rate, rateErr := strconv.Atoi(rateArg)
	total, totalErr := strconv.Atoi(totalArg)
	if errors.Join(rateErr, totalErr) != nil || rate < 1 || total < 1 || total > hogMaxMiB {
		return fmt.Errorf("a hog needs a rate of 1 or more and a size of 1 to %d MiB, not %s and %s", hogMaxMiB, rateArg, totalArg)
	}
	ctx, stop := signal.NotifyContext(context.Background(), unix.SIGTERM, unix.SIGINT)
	defer stop()
	ctx, cancel := context.WithTimeout(ctx, hogMaxLife)
	defer cancel()

	message, err := os.OpenFile("/dev/termination-log", os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	defer message.Close()
	pace := time.Tick(time.Second / time.Duration(rate))
	for held := 1; held <= total && ctx.Err() == nil; held++ {
		block, err := unix.Mmap(-1, 0, 1<<20, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
		if err != nil {
			return err
		}
		for i := 0; i < len(block); i += os.Getpagesize() {
			block[i] = 1
		}
		if _, err := message.WriteAt([]byte(strconv.Itoa(held)), 0); err != nil {
			return err
		}
		<-pace
	}
	<-ctx.Done()
	return nil
}

func fill(path, totalArg string) error {
	total, err := strconv.Atoi(totalArg)
	if err != nil || total > hogMaxMiB {
		return fmt.Errorf("a file's size must be at most %d MiB, not %s", hogMaxMiB, totalArg)
	}
	if file, err := os.OpenFile(path, os.O_CREATE|os.O_EXCL|os.O_WRONLY, 0o600); err == nil {
		block, pace := make([]byte, 1<<20), time.Tick(time.Second/100)
		for range total {
			if _, err := file.Write(block); err != nil {
				return err
			}
			<-pace
		}
	}
	return idle([]string{hogMaxLife.String()})
}
