// go-amqp against the broker at the given port. It prints the name of each case that passes.
package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"reflect"
	"time"

	"github.com/Azure/go-amqp"
)

var (
	ctx     context.Context
	session *amqp.Session
)

func check(err error) {
	if err != nil {
		log.Panic(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func equal(got, want any) {
	if !reflect.DeepEqual(got, want) {
		log.Panicf("got %#v, want %#v", got, want)
	}
}

func send(address string, messages ...*amqp.Message) {
	sender := must(session.NewSender(ctx, address, nil))
	for _, message := range messages {
		check(sender.Send(ctx, message, nil))
	}
	check(sender.Close(ctx))
}

func take(receiver *amqp.Receiver) *amqp.Message {
	message := must(receiver.Receive(ctx, nil))
	check(receiver.AcceptMessage(ctx, message))
	return message
}

func listen(address string, options *amqp.ReceiverOptions) *amqp.Receiver {
	return must(session.NewReceiver(ctx, address, options))
}

func types() {
	properties := map[string]any{"short": int16(-1), "ulong": uint64(2), "uuid": amqp.UUID{3}}
	send("types", &amqp.Message{Value: []int32{1, 2}, ApplicationProperties: properties})
	received := take(listen("types", nil))
	equal(received.Value, []int32{1, 2})
	equal(received.ApplicationProperties, properties)
}

func large() {
	body := bytes.Repeat([]byte("0123456"), 300_000)
	send("large", amqp.NewMessage(body))
	equal(bytes.Equal(take(listen("large", nil)).GetData(), body), true)
}

func many() {
	sender := must(session.NewSender(ctx, "many", &amqp.SenderOptions{SettlementMode: amqp.SenderSettleModeSettled.Ptr()}))
	for number := range int64(5000) {
		check(sender.Send(ctx, &amqp.Message{Value: number}, nil))
	}
	receiver := listen("many", &amqp.ReceiverOptions{Credit: 100})
	for number := range int64(5000) {
		equal(take(receiver).Value, number)
	}
}

func outcomes() {
	send("outcomes", &amqp.Message{Value: "a"})
	receiver := listen("outcomes", &amqp.ReceiverOptions{SettlementMode: amqp.ReceiverSettleModeSecond.Ptr()})
	check(receiver.ReleaseMessage(ctx, must(receiver.Receive(ctx, nil))))
	check(receiver.ModifyMessage(ctx, must(receiver.Receive(ctx, nil)), &amqp.ModifyMessageOptions{DeliveryFailed: true}))
	third := must(receiver.Receive(ctx, nil))
	equal(third.Header.DeliveryCount, uint32(1))
	check(receiver.RejectMessage(ctx, third, nil))
	equal(take(listen("DLQ.outcomes", nil)).Value, "a")
}

func selector() {
	for size := range int64(3) {
		send("selector", &amqp.Message{Value: size, ApplicationProperties: map[string]any{"size": size}})
	}
	filters := []amqp.LinkFilter{amqp.NewSelectorFilter("size > 1")}
	equal(take(listen("selector", &amqp.ReceiverOptions{Filters: filters})).Value, int64(2))
}

func delay() {
	due := time.Now().Add(300 * time.Millisecond).Truncate(time.Millisecond)
	send("delay", &amqp.Message{Value: "later", Annotations: amqp.Annotations{"x-opt-scheduled-enqueue-time": due}})
	take(listen("delay", nil))
	equal(time.Now().Before(due), false)
}

func reply() {
	receiver := listen("", &amqp.ReceiverOptions{DynamicAddress: true})
	address := receiver.Address()
	send("", &amqp.Message{Value: "pong", Properties: &amqp.MessageProperties{To: &address}})
	equal(take(receiver).Value, "pong")
}

func refusal() {
	_, err := session.NewReceiver(ctx, "temp-queue://gone", nil)
	var remote *amqp.Error
	equal(errors.As(err, &remote), true)
	equal(remote.Condition, amqp.ErrCondNotFound)
}

func drain() {
	send("drain", &amqp.Message{Value: "only"})
	receiver := listen("drain", &amqp.ReceiverOptions{Credit: -1})
	check(receiver.IssueCredit(5))
	equal(take(receiver).Value, "only")
	check(receiver.DrainCredit(ctx, nil))
	send("drain", &amqp.Message{Value: "for another"})
	equal(take(listen("drain", nil)).Value, "for another")
}

func main() {
	var cancel context.CancelFunc
	ctx, cancel = context.WithTimeout(context.Background(), 2*time.Minute)
	defer cancel()
	connection := must(amqp.Dial(ctx, "amqp://127.0.0.1:"+os.Args[1], nil))
	for _, test := range []struct {
		name string
		run  func()
	}{
		{"types", types}, {"large", large}, {"many", many}, {"outcomes", outcomes}, {"selector", selector},
		{"delay", delay}, {"reply", reply}, {"refusal", refusal}, {"drain", drain},
	} {
		session = must(connection.NewSession(ctx, nil))
		test.run()
		check(session.Close(ctx))
		fmt.Println(test.name)
	}
	check(connection.Close())
}
