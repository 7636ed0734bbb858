"""A gamepad's ROS driver."""

from sensor_msgs.msg import Joy


class Pad:
    """As game_controller_node would publish it."""

    A, B, X, Y, LEFT_SHOULDER = 0, 1, 2, 3, 9

    def __init__(self, graph):
        self.graph, self.message, publisher = graph, None, graph.node.create_publisher(Joy, "pad", 1)
        graph.node.create_timer(0.02, lambda: self.message and publisher.publish(self.message))
        graph.until(publisher.get_subscription_count)

    def hold(self, *buttons, left=0.0):
        self.message = Joy(axes=[left, 0.0, 0.0, 0.0, 0.0, 0.0], buttons=[int(i in buttons) for i in range(21)])

    def tap(self, button):
        for buttons in ([button], []):
            self.hold(*buttons)
            self.graph.wait(0.1)
