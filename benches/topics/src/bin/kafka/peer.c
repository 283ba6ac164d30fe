/* The librdkafka peer, with the call sequence of the rdkafka crate. It runs the workload of
 * `client.rs` and takes the same arguments, followed by settings as NAME VALUE pairs. */
#include <librdkafka/rdkafka.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define REQUIRE(condition) if (!(condition)) { fprintf(stderr, "failed: %s\n", #condition); exit(1); }

static long acknowledged_count;

static long get_cpu_nanos(void) {
    struct timespec now;
    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &now);
    return now.tv_sec * 1000000000L + now.tv_nsec;
}

static void on_delivery(rd_kafka_t *client, const rd_kafka_message_t *message, void *opaque) {
    REQUIRE(!message->err && message->offset >= 0);
    acknowledged_count++;
}

static long produce(rd_kafka_conf_t *conf, const char *name, long count, long size) {
    rd_kafka_conf_set_dr_msg_cb(conf, on_delivery);
    rd_kafka_t *client = rd_kafka_new(RD_KAFKA_PRODUCER, conf, NULL, 0);
    rd_kafka_topic_t *topic = rd_kafka_topic_new(client, name, NULL);
    char *value = memset(malloc(size), 'v', size);
    long start = 0;
    for (long n = 0; n <= count; n++) {
        while (rd_kafka_produce(topic, RD_KAFKA_PARTITION_UA, RD_KAFKA_MSG_F_COPY, value, size, &n, 8, NULL)) {
            REQUIRE(rd_kafka_last_error() == RD_KAFKA_RESP_ERR__QUEUE_FULL);
            rd_kafka_poll(client, 100);
        }
        if (n == 0) {
            rd_kafka_flush(client, 10000);
            start = get_cpu_nanos();
        } else if (n % 1024 == 0) {
            rd_kafka_poll(client, 0);
        }
    }
    rd_kafka_flush(client, 10000);
    REQUIRE(acknowledged_count == count + 1);
    return get_cpu_nanos() - start;
}

static long consume(rd_kafka_conf_t *conf, const char *name, int partitions, long count, long size) {
    rd_kafka_t *client = rd_kafka_new(RD_KAFKA_CONSUMER, conf, NULL, 0);
    rd_kafka_poll_set_consumer(client);
    rd_kafka_topic_partition_list_t *assignment = rd_kafka_topic_partition_list_new(partitions);
    for (int index = 0; index < partitions; index++)
        rd_kafka_topic_partition_list_add(assignment, name, index)->offset = 0;
    long start = get_cpu_nanos(), key_sum = 0;
    rd_kafka_assign(client, assignment);
    for (long n = 0; n <= count; n++) {
        rd_kafka_message_t *message = rd_kafka_consumer_poll(client, 10000);
        REQUIRE(message && !message->err && message->len == size && message->key_len == 8);
        long key;
        memcpy(&key, message->key, 8);
        key_sum += key;
        rd_kafka_message_destroy(message);
    }
    REQUIRE(key_sum == count * (count + 1) / 2);
    return get_cpu_nanos() - start;
}

int main(int argc, char **argv) {
    rd_kafka_conf_t *conf = rd_kafka_conf_new();
    REQUIRE(!rd_kafka_conf_set(conf, "bootstrap.servers", argv[2], NULL, 0));
    for (int index = 7; index + 1 < argc; index += 2)
        REQUIRE(!rd_kafka_conf_set(conf, argv[index], argv[index + 1], NULL, 0));
    long count = atol(argv[5]), size = atol(argv[6]);
    printf("%ld\n", strcmp(argv[1], "produce") ? consume(conf, argv[3], atoi(argv[4]), count, size)
                                               : produce(conf, argv[3], count, size));
    return 0;
}
