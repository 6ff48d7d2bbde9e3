import Stripe from "stripe";

const { hostname, port } = new URL(process.env.PROVIDER_URL);
const stripe = new Stripe(process.env.STRIPE_SECRET_KEY, { host: hostname, port, protocol: "http" });

export async function request() {
  const charge = await stripe.charges.create({ amount: 500, currency: "eur" });
  return charge.id;
}
