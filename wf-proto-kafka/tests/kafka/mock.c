/* librdkafka's mock cluster as a program. It prints its brokers, and then runs
 * one command per line, printing each status code, until EOF. */
#include <librdkafka/rdkafka.h>
#include <librdkafka/rdkafka_mock.h>
#include <stdio.h>
#include <stdlib.h>

int main(int argc, char **argv) {
    char line[512], name[256];
    int a, b, c;
    rd_kafka_conf_t *conf = rd_kafka_conf_new();
    rd_kafka_conf_set(conf, "log_level", "0", NULL, 0);
    rd_kafka_t *owner = rd_kafka_new(RD_KAFKA_PRODUCER, conf, line, sizeof line);
    rd_kafka_mock_cluster_t *mock = rd_kafka_mock_cluster_new(owner, argc > 1 ? atoi(argv[1]) : 1);
    setvbuf(stdout, NULL, _IOLBF, 0);
    puts(rd_kafka_mock_cluster_bootstraps(mock));
    while (fgets(line, sizeof line, stdin)) {
        int error = 0;
        if (sscanf(line, "topic %255s %d", name, &a) == 2)
            error = rd_kafka_mock_topic_create(mock, name, a, 1);
        else if (sscanf(line, "refuse %255s %d", name, &a) == 2)
            rd_kafka_mock_topic_set_error(mock, name, a);
        else if (sscanf(line, "leader %255s %d %d", name, &a, &b) == 3)
            error = rd_kafka_mock_partition_set_leader(mock, name, a, b);
        else if (sscanf(line, "coordinator %255s %d", name, &a) == 2)
            error = rd_kafka_mock_coordinator_set(mock, "group", name, a);
        else if (sscanf(line, "down %d", &a) == 1)
            error = rd_kafka_mock_broker_set_down(mock, a);
        else if (sscanf(line, "up %d", &a) == 1)
            error = rd_kafka_mock_broker_set_up(mock, a);
        else if (sscanf(line, "versions %d %d %d", &a, &b, &c) == 3)
            error = rd_kafka_mock_set_apiversion(mock, a, b, c);
        else if (sscanf(line, "fail %d %d", &a, &b) == 2)
            rd_kafka_mock_push_request_errors(mock, a, 1, (rd_kafka_resp_err_t)b);
        else
            error = -1;
        printf("%d\n", error);
    }
    return 0;
}
