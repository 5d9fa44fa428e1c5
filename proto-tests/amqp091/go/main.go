// Drives a broker on the given loopback port with amqp091-go, and prints the name of each case that passes.
package main

import (
	"bytes"
	"errors"
	"fmt"
	"log"
	"os"
	"reflect"
	"strconv"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

const replyTo = "amq.rabbitmq.reply-to"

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

func declare(channel *amqp.Channel, arguments amqp.Table) string {
	return must(channel.QueueDeclare("", false, false, true, false, arguments)).Name
}

func consume(channel *amqp.Channel, queue string) <-chan amqp.Delivery {
	return must(channel.Consume(queue, "", queue == replyTo, false, false, false, nil))
}

func send(channel *amqp.Channel, queue string, message amqp.Publishing) {
	check(channel.Publish("", queue, false, false, message))
}

func confirms(channel *amqp.Channel, queue string) {
	check(channel.Confirm(false))
	check(channel.QueueBind(queue, queue+".*", "amq.topic", false, nil))
	var pending []*amqp.DeferredConfirmation
	for n := range 500 {
		message := amqp.Publishing{DeliveryMode: amqp.Persistent, Body: []byte(strconv.Itoa(n))}
		pending = append(pending, must(channel.PublishWithDeferredConfirm("amq.topic", queue+".a", true, false, message)))
	}
	check(channel.Qos(10, 0, false))
	deliveries := consume(channel, queue)
	for n, confirmation := range pending {
		equal(confirmation.Wait(), true)
		delivery := <-deliveries
		equal(string(delivery.Body), strconv.Itoa(n))
		check(delivery.Ack(false))
	}
}

func fieldTypes(channel *amqp.Channel, queue string) {
	headers := amqp.Table{
		"widths": []any{int8(-1), byte(255), int16(-2), int32(3), int64(1) << 40, float32(1.5), 2.5},
		"nested": amqp.Table{"text": "zwölf", "nothing": nil, "flag": true, "bytes": []byte{255, 0}},
		"price":  amqp.Decimal{Scale: 2, Value: 125},
		"time":   time.Unix(1234, 0),
	}
	body := bytes.Repeat([]byte{0, 206, 255}, 100_000)
	send(channel, queue, amqp.Publishing{Headers: headers, Body: body})
	delivery := <-consume(channel, queue)
	equal(delivery.Headers, headers)
	equal(bytes.Equal(delivery.Body, body), true)
}

func returns(channel *amqp.Channel, queue string) {
	returns := channel.NotifyReturn(make(chan amqp.Return, 1))
	check(channel.Publish("amq.direct", queue, true, false, amqp.Publishing{MessageId: "m"}))
	returned := <-returns
	equal([]any{returned.ReplyCode, returned.MessageId}, []any{uint16(amqp.NoRoute), "m"})
}

func redelivery(channel *amqp.Channel, queue string) {
	deliveries := consume(channel, queue)
	send(channel, queue, amqp.Publishing{})
	first := <-deliveries
	check(first.Nack(false, true))
	equal([]bool{first.Redelivered, (<-deliveries).Redelivered}, []bool{false, true})
}

func deadLetters(channel *amqp.Channel, dead string) {
	queue := declare(channel, amqp.Table{"x-message-ttl": 10, "x-dead-letter-exchange": "", "x-dead-letter-routing-key": dead})
	send(channel, queue, amqp.Publishing{})
	death := (<-consume(channel, dead)).Headers["x-death"].([]any)[0].(amqp.Table)
	equal([]any{death["count"], death["reason"], death["routing-keys"]}, []any{int64(1), "expired", []any{queue}})
	equal(time.Since(death["time"].(time.Time)).Abs() < time.Hour, true)
}

func cancellation(channel *amqp.Channel, queue string) {
	cancels := channel.NotifyCancel(make(chan string, 1))
	must(channel.Consume(queue, "mine", false, false, false, false, nil))
	must(channel.QueueDelete(queue, false, false, false))
	equal(<-cancels, "mine")
}

func refusals(channel *amqp.Channel, queue string) {
	_, err := channel.QueueDeclarePassive("no-"+queue, false, false, false, false, nil)
	var refusal *amqp.Error
	equal(errors.As(err, &refusal), true)
	equal(refusal.Code, amqp.NotFound)
}

func directReply(channel *amqp.Channel, queue string) {
	requests, replies := consume(channel, queue), consume(channel, replyTo)
	send(channel, queue, amqp.Publishing{ReplyTo: replyTo})
	send(channel, (<-requests).ReplyTo, amqp.Publishing{Body: []byte("pong")})
	equal(string((<-replies).Body), "pong")
}

func transactions(channel *amqp.Channel, queue string) {
	check(channel.Tx())
	send(channel, queue, amqp.Publishing{Body: []byte("rolled back")})
	check(channel.TxRollback())
	send(channel, queue, amqp.Publishing{Body: []byte("committed")})
	check(channel.TxCommit())
	equal(string((<-consume(channel, queue)).Body), "committed")
}

func main() {
	connection := must(amqp.Dial("amqp://127.0.0.1:" + os.Args[1]))
	for _, each := range []struct {
		name string
		run  func(*amqp.Channel, string)
	}{
		{"confirms", confirms},
		{"field types", fieldTypes},
		{"returns", returns},
		{"redelivery", redelivery},
		{"dead letters", deadLetters},
		{"cancellation", cancellation},
		{"errors", refusals},
		{"direct reply", directReply},
		{"transactions", transactions},
	} {
		channel := must(connection.Channel())
		each.run(channel, declare(channel, nil))
		fmt.Println(each.name)
	}
	check(connection.Close())
}
