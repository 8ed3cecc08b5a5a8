package sandbox

import (
	"context"
	"errors"
	"net/url"
	"os"
	"path/filepath"
	"regexp"

	"go.etcd.io/etcd/server/v3/embed"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
)

// socketParent matches a directory under which a socket's path stays within the 104 bytes that
// macOS allows, and means the same in a URL, a list of flags and a shell.
var socketParent = regexp.MustCompile(`^/[\w./-]{0,64}$`)

// privateDir makes a directory that only this user can enter.
func privateDir() (string, error) {
	parent := os.TempDir()
	if !socketParent.MatchString(parent) {
		parent = "/tmp"
	}
	return os.MkdirTemp(parent, "berth-sandbox-")
}

// startEtcd serves etcd on a socket in dir and on no port, since it asks for no credentials.
func startEtcd(ctx context.Context, dir string) (endpoint string, stop func() error, err error) {
	socket := url.URL{Scheme: "unix", Path: filepath.Join(dir, "etcd.sock")}
	encoder := zapcore.NewConsoleEncoder(zap.NewDevelopmentEncoderConfig())
	logger := zap.New(zapcore.NewCore(encoder, zapcore.AddSync(&logs), zapcore.WarnLevel)).Named("etcd")

	cfg := embed.NewConfig()
	cfg.Dir = filepath.Join(dir, "etcd")
	cfg.ListenClientUrls, cfg.AdvertiseClientUrls = []url.URL{socket}, []url.URL{socket}
	cfg.ListenPeerUrls = nil
	cfg.EnableGRPCGateway = false
	cfg.UnsafeNoFsync = true
	// The only member elects itself after one timeout, which is otherwise up to a second.
	cfg.TickMs, cfg.ElectionMs = 20, 100
	cfg.ZapLoggerBuilder = embed.NewZapLoggerBuilder(logger)

	etcd, err := embed.StartEtcd(cfg)
	if err != nil {
		return "", nil, err
	}
	select {
	case <-etcd.Server.ReadyNotify():
	case <-etcd.Server.StopNotify():
		err = errors.New("it stopped before it was ready")
	}
	err = errors.Join(err, ctx.Err())
	if err != nil {
		etcd.Close()
		return "", nil, err
	}
	return socket.String(), func() error { etcd.Close(); return nil }, nil
}
